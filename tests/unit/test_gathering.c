/* How long a busy worker keeps a client's replies back. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/clock.h"
#include "client/client.h"
#include "config/config.h"
#include "protocol/request.h"

#define PATIENCE (5 * SECOND)

/* A client that has sent two requests together, and the worker that serves it. */
struct scene {
    struct loop loop;
    struct config config;
    struct snapshot snapshot;
    struct router router;
    struct client_host host;
    struct client *client;
    struct slot *slots[2];
    int peer;
};

static int begin(void **state)
{
    struct scene *scene = test_calloc(1, sizeof *scene);
    struct client_host *host = &scene->host;
    host->router = &scene->router;
    scene->router.loop = &scene->loop;
    scene->snapshot.config = &scene->config;
    scene->router.current = &scene->snapshot;
    int sockets[2];
    assert_true(loop_init(&scene->loop));
    list_init(&host->clients);
    list_init(&host->windows.samplers);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    client_start(host, sockets[0], 0, NULL);
    scene->peer = sockets[1];
    scene->client = CONTAINER_OF(host->clients.next, struct client, link);
    struct request request;
    request_init_delete(&request, SLICE("k"));
    for (size_t i = 0; i < COUNT_OF(scene->slots); i++)
        scene->slots[i] = reply_queue_reserve(&scene->client->session.replies, &request,
                                              request.key.size, RESERVATION_PLACE);
    host->is_busy = true;
    *state = scene;
    return 0;
}

static int end(void **state)
{
    struct scene *scene = *state;
    client_free(scene->client);
    close(scene->peer);
    loop_fini(&scene->loop);
    test_free(scene);
    return 0;
}

/* Takes one turn, and returns how many replies it sent. */
static size_t turn(struct scene *scene)
{
    char bytes[256];
    loop_turn(&scene->loop);
    ssize_t size = recv(scene->peer, bytes, sizeof bytes, 0);
    return size > 0 ? (size_t)size / strlen(REPLY_SERVER_FAILED) : 0;
}

static size_t answer(struct scene *scene, size_t number)
{
    pool_request_finish(&scene->slots[number]->request, NULL);
    return turn(scene);
}

static bool would_wait(const struct scene *scene)
{
    return list_is_empty(&scene->loop.tasks[PHASE_CLIENTS]);
}

static void the_replies_of_one_batch_leave_together(void **state)
{
    assert_int_equal(answer(*state, 0), 0);
    assert_int_equal(answer(*state, 1), 2);
}

static void an_idle_worker_keeps_nothing_back(void **state)
{
    struct scene *scene = *state;
    scene->host.is_busy = false;
    assert_int_equal(answer(scene, 0), 1);
    assert_int_equal(answer(scene, 1), 1);
}

static void a_reply_ahead_of_a_stuck_one_is_sent_and_the_worker_then_rests(void **state)
{
    struct scene *scene = *state;
    int64_t deadline = clock_now() + PATIENCE;
    size_t sent = answer(scene, 0);
    while (sent == 0 && !would_wait(scene) && clock_now() < deadline)
        sent = turn(scene);
    bool rests = would_wait(scene);
    answer(scene, 1);
    assert_int_equal(sent, 1);
    assert_true(rests);
}

#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(the_replies_of_one_batch_leave_together),
        IN_SCENE(an_idle_worker_keeps_nothing_back),
        IN_SCENE(a_reply_ahead_of_a_stuck_one_is_sent_and_the_worker_then_rests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
