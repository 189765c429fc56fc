/* A server that stays silent, without the wait, and without memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/clock.h"
#include "net/socket.h"
#include "protocol/request.h"
#include "proxy/backend.h"
#include "proxy/connection.h"
#include "route/journal.h"
#include "route/routing.h"
#include "route/server.h"
#include "upkeep/listing.h"

#define KEY SLICE("k")

/* The linker sends every malloc here. NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-naming) */
static volatile bool is_out_of_memory;
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

__attribute__((used)) void *__wrap_malloc(size_t size)
{
    return is_out_of_memory ? NULL : __real_malloc(size);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-naming) */

struct scene {
    struct loop loop;
    struct journal_budget budget;
    int listener;
    struct server *server;
    struct backend *backend;
    struct call call;
    bool has_failed;
};

static void finish(struct call *call, const struct reply *reply)
{
    assert_null(reply);
    CONTAINER_OF(call, struct scene, call)->has_failed = true;
}

static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    (void)backend, (void)reason;
    assert_true(fault == FAULT_TIMEOUT || fault == FAULT_LOCAL);
}

/* It accepts nobody, but the kernel takes what is sent. */
static int listen_anywhere(struct socket_address *address)
{
    *address = (struct socket_address){.size = sizeof address->ipv4};
    address->ipv4.sin_family = AF_INET;
    address->ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int listener = socket_listen(address, -1);
    assert_int_equal(getsockname(listener, &address->any, &address->size), 0);
    return listener;
}

static int open_scene(void **state)
{
    struct scene *scene = *state = test_calloc(1, sizeof *scene);
    struct socket_address address;
    scene->budget.limit = SIZE_MAX;
    scene->listener = listen_anywhere(&address);
    assert_true(loop_init(&scene->loop));
    scene->server = server_new(&address, 1, &scene->budget);
    scene->backend = backend_new(&scene->loop, scene->server, 0);
    scene->backend->on_fault = on_fault;
    return 0;
}

static int close_scene(void **state)
{
    struct scene *scene = *state;
    is_out_of_memory = false;
    backend_free(scene->backend);
    server_release(scene->server);
    loop_fini(&scene->loop);
    close(scene->listener);
    test_free(scene);
    return 0;
}

static void send_request(struct scene *scene, enum verb_id verb, enum effect effect)
{
    struct request request;
    request_init(&request, &verbs[verb], KEY);
    scene->call = (struct call){.finish = finish, .key = KEY, .effect = effect};
    assert_true(backend_submit(scene->backend, &scene->call, &request, 50 * MILLISECOND));
    while (scene->backend->connection->stream.sent == 0)
        loop_turn(&scene->loop);
}

static void await_failure(struct scene *scene)
{
    for (int turns = 0; !scene->has_failed; turns++) {
        assert_true(turns < 20);
        loop_turn(&scene->loop);
    }
}

static enum journal_verdict verdict(struct scene *scene)
{
    return journal_check(scene->server->journal, KEY, JOURNAL_AS_OWN, JOURNAL_EVERY_POOL, NULL);
}

/* `answering` is 0 for a server whose last probe failed. Both are in seconds. */
static enum journal_verdict verdict_after(struct scene *scene, int orphaned, int answering)
{
    struct connection *orphan =
        CONTAINER_OF(scene->backend->connections.next, struct connection, link);
    orphan->orphaned_at = clock_now() - orphaned * SECOND;
    scene->server->answering_since = answering > 0 ? clock_now() - answering * SECOND : 0;
    event_active(&orphan->timer, EV_TIMEOUT, 0);
    loop_turn(&scene->loop);
    return verdict(scene);
}

static void a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds(void **state)
{
    struct scene *scene = *state;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    await_failure(scene);

    assert_int_equal(verdict_after(scene, 90, 0), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 90, 20), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 20, 90), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 31, 31), JOURNAL_STALE);
}

static void with_no_memory_a_write_times_out_and_is_in_doubt(void **state)
{
    struct scene *scene = *state;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    is_out_of_memory = true;
    await_failure(scene);

    assert_int_equal(verdict_after(scene, 20, 90), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 31, 31), JOURNAL_STALE);
}

static void with_no_memory_a_read_times_out_and_leaves_no_doubt(void **state)
{
    struct scene *scene = *state;
    send_request(scene, VERB_GET, EFFECT_NONE);
    is_out_of_memory = true;
    await_failure(scene);

    assert_int_equal(verdict(scene), JOURNAL_CLEAN);
}

static void with_no_memory_a_shed_write_is_in_doubt_until_the_server_closes(void **state)
{
    struct scene *scene = *state;
    struct journal *journal = scene->server->journal;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    is_out_of_memory = true;
    backend_shed(scene->backend, "");
    is_out_of_memory = false;
    assert_true(scene->has_failed);
    assert_int_equal(verdict(scene), JOURNAL_DOUBTFUL);
    journal_ticket ticket = journal_summarise(journal).ticket;

    char input[32];
    int socket = accept(scene->listener, NULL, NULL);
    assert_int_equal(recv(socket, input, sizeof input, MSG_WAITALL), strlen("delete k\r\n"));
    close(socket);
    while (verdict(scene) == JOURNAL_DOUBTFUL)
        loop_turn(&scene->loop);

    /* What began before the write had run does not count. */
    journal_note_deleted(journal, KEY, ticket, true);
    journal_note_purged(journal, ticket);
    assert_int_equal(verdict(scene), JOURNAL_STALE);
    assert_int_equal(journal_summarise(journal).doubts, 0);
}

struct sequel {
    struct call call;
    struct scene *scene;
};

static void submit_get(struct scene *scene, struct call *call, int64_t timeout)
{
    struct request request;
    request_init(&request, &verbs[VERB_GET], KEY);
    call->key = KEY;
    assert_true(backend_submit(scene->backend, call, &request, timeout));
}

static void go_on_to_a_get(struct call *call, const struct reply *reply)
{
    (void)reply;
    struct scene *scene = CONTAINER_OF(call, struct sequel, call)->scene;
    scene->call = (struct call){.finish = finish};
    submit_get(scene, &scene->call, 10 * MILLISECOND);
}

static void forget_scene(struct call *call, const struct reply *reply)
{
    (void)reply;
    CONTAINER_OF(call, struct sequel, call)->scene = NULL;
}

/* Pools that share a server may have different timeouts. */
static void a_get_that_follows_a_timeout_keeps_its_own_deadline(void **state)
{
    struct scene *scene = *state;
    struct sequel patient = {{.finish = forget_scene}, scene};
    struct sequel hasty = {{.finish = go_on_to_a_get}, scene};
    submit_get(scene, &patient.call, 60 * SECOND);
    submit_get(scene, &hasty.call, 10 * MILLISECOND);

    await_failure(scene);

    assert_non_null(patient.scene);
    backend_free(scene->backend);
    scene->backend = NULL;
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    (void)listing;
    assert_int_equal(result, LISTING_FAILED);
}

static void a_listing_is_given_up(void **state)
{
    struct scene *scene = *state;
    struct listing listing = {.on_end = on_listing_end};
    listing_init(&listing, &scene->loop);
    listing_start(&listing, &(struct endpoint){.server = scene->server});
    assert_true(evtimer_pending(listing.timer, NULL));

    event_active(listing.timer, EV_TIMEOUT, 0);
    loop_turn(&scene->loop);

    assert_string_equal(listing.reason, "it has stopped sending");
    assert_int_equal(listing.stream.socket, -1);
    listing_fini(&listing);
}

static void a_listing_fails_if_its_server_closes(void **state)
{
    struct scene *scene = *state;
    struct listing listing = {.on_end = on_listing_end};
    listing_init(&listing, &scene->loop);
    listing_start(&listing, &(struct endpoint){.server = scene->server});
    int socket = accept(scene->listener, NULL, NULL);
    shutdown(socket, SHUT_WR);
    while (listing.stream.socket >= 0)
        loop_turn(&scene->loop);

    assert_string_equal(listing.reason, "it closed the connection");
    listing_fini(&listing);
    close(socket);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_scene, close_scene)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds),
        TEST(with_no_memory_a_write_times_out_and_is_in_doubt),
        TEST(with_no_memory_a_read_times_out_and_leaves_no_doubt),
        TEST(with_no_memory_a_shed_write_is_in_doubt_until_the_server_closes),
        TEST(a_get_that_follows_a_timeout_keeps_its_own_deadline),
        TEST(a_listing_is_given_up),
        TEST(a_listing_fails_if_its_server_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
