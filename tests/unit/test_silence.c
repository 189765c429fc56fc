/* A server that stays silent, without the wait. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

#include "backend/backend.h"
#include "background/listing.h"
#include "base/clock.h"
#include "copies/invalidation.h"
#include "net/socket.h"
#include "protocol/request.h"
#include "route/snapshot.h"
#include "server/journal_write.h"
#include "server/server.h"

#define KEY SLICE("k")

static int64_t seconds_skipped;

/* The clock of mcring and of libevent. NOLINTNEXTLINE(readability-inconsistent-*) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    time->tv_sec += seconds_skipped;
    return result;
}

struct scene {
    struct loop loop;
    struct journal_budget budget;
    int listener;
    int peer; /* or -1 */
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
    scene->peer = -1;
    scene->budget.limit = SIZE_MAX;
    scene->listener = listen_anywhere(&address);
    assert_true(loop_init(&scene->loop));
    scene->server = server_new(&address, 1, &scene->budget);
    scene->backend = backend_new(&scene->loop, scene->server, 0);
    scene->backend->on_unanswered = invalidation_call_ended;
    scene->backend->on_fault = on_fault;
    return 0;
}

static int close_scene(void **state)
{
    struct scene *scene = *state;
    backend_free(scene->backend);
    server_release(scene->server);
    loop_fini(&scene->loop);
    close(scene->listener);
    close(scene->peer);
    test_free(scene);
    return 0;
}

static void send_request(struct scene *scene, enum verb_id verb, enum effect effect)
{
    struct request request;
    request_init(&request, &verbs[verb], KEY);
    scene->call = (struct call){.finish = finish, .key = KEY, .effect = effect};
    assert_true(backend_submit(scene->backend, &scene->call, &request, 50 * MILLISECOND));
    scene->peer = accept(scene->listener, NULL, NULL);
    for (char byte; recv(scene->peer, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0;)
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

static enum journal_verdict verdict_after(struct scene *scene, int seconds)
{
    seconds_skipped += seconds;
    loop_turn(&scene->loop);
    return verdict(scene);
}

static void a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds(void **state)
{
    struct scene *scene = *state;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    await_failure(scene);

    assert_int_equal(verdict_after(scene, 90), JOURNAL_DOUBTFUL);
    scene->server->answering_since = clock_now();
    assert_int_equal(verdict_after(scene, 20), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 11), JOURNAL_STALE);
}

static void a_doubt_lasts_for_30_seconds_on_a_server_that_answers_every_probe(void **state)
{
    struct scene *scene = *state;
    scene->server->answering_since = clock_now();
    seconds_skipped += 90;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    await_failure(scene);

    assert_int_equal(verdict_after(scene, 20), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(scene, 11), JOURNAL_STALE);
}

static void a_read_that_times_out_leaves_no_doubt(void **state)
{
    struct scene *scene = *state;
    send_request(scene, VERB_GET, EFFECT_NONE);
    await_failure(scene);

    assert_int_equal(verdict(scene), JOURNAL_CLEAN);
}

static void a_shed_write_is_in_doubt_until_the_server_closes(void **state)
{
    struct scene *scene = *state;
    struct journal *journal = scene->server->journal;
    send_request(scene, VERB_DELETE, EFFECT_OVERWRITE);
    backend_shed(scene->backend, "");
    assert_true(scene->has_failed);
    assert_int_equal(verdict(scene), JOURNAL_DOUBTFUL);
    journal_ticket ticket = journal_summarise(journal).ticket;

    char input[32];
    assert_int_equal(recv(scene->peer, input, sizeof input, 0), strlen("delete k\r\n"));
    shutdown(scene->peer, SHUT_WR);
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

static void await_end(struct scene *scene, struct listing *listing, const char *reason)
{
    while (listing->reason[0] == '\0') {
        loop_turn(&scene->loop);
        seconds_skipped += scene->peer < 0 ? 3600 : 0;
    }
    assert_string_equal(listing->reason, reason);
    listing_fini(listing);
}

static void a_listing_is_given_up(void **state)
{
    struct scene *scene = *state;
    struct listing listing = {.on_end = on_listing_end};
    listing_init(&listing, &scene->loop);
    listing_start(&listing, &(struct endpoint){.server = scene->server});
    await_end(scene, &listing, "it has stopped sending");
}

static void a_listing_fails_if_its_server_closes(void **state)
{
    struct scene *scene = *state;
    struct listing listing = {.on_end = on_listing_end};
    listing_init(&listing, &scene->loop);
    listing_start(&listing, &(struct endpoint){.server = scene->server});
    scene->peer = accept(scene->listener, NULL, NULL);
    shutdown(scene->peer, SHUT_WR);
    await_end(scene, &listing, "it closed the connection");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_scene, close_scene)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds),
        TEST(a_doubt_lasts_for_30_seconds_on_a_server_that_answers_every_probe),
        TEST(a_read_that_times_out_leaves_no_doubt),
        TEST(a_shed_write_is_in_doubt_until_the_server_closes),
        TEST(a_get_that_follows_a_timeout_keeps_its_own_deadline),
        TEST(a_listing_is_given_up),
        TEST(a_listing_fails_if_its_server_closes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
