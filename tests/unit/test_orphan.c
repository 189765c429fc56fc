/* The end of a write's doubt on a connection that stays silent, without the wait. */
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
#include "route/server.h"

#define KEY SLICE("k")

static void finish(struct call *call, const struct reply *reply)
{
    (void)call;
    assert_null(reply);
}

static void on_fault(struct backend *backend, enum fault fault, const char *reason)
{
    (void)backend, (void)reason;
    assert_int_equal(fault, FAULT_TIMEOUT);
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

/* `answering` is 0 for a server whose last probe failed. Both are in seconds. */
static enum journal_verdict verdict_after(struct backend *backend, int orphaned, int answering)
{
    struct connection *orphan = CONTAINER_OF(backend->connections.next, struct connection, link);
    orphan->orphaned_at = clock_now() - orphaned * SECOND;
    backend->server->answering_since = answering > 0 ? clock_now() - answering * SECOND : 0;
    event_active(&orphan->timer, EV_TIMEOUT, 0);
    loop_turn(backend->loop);
    return journal_check(backend->server->journal, KEY, JOURNAL_EVERY_POOL, NULL);
}

static void a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds(void **state)
{
    (void)state;
    struct loop loop;
    struct socket_address address;
    struct journal_budget budget = {.limit = SIZE_MAX};
    int listener = listen_anywhere(&address);
    assert_true(loop_init(&loop));
    struct server *server = server_new(&address, 1, &budget);
    struct backend *backend = backend_new(&loop, server, 0);
    backend->on_fault = on_fault;
    struct request request;
    request_init_delete(&request, KEY);
    struct call call = {.finish = finish, .key = KEY, .effect = EFFECT_OVERWRITE};
    assert_true(backend_submit(backend, &call, &request, 50 * MILLISECOND));
    while (backend->connection)
        loop_turn(&loop);

    assert_int_equal(verdict_after(backend, 90, 0), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(backend, 90, 20), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(backend, 20, 90), JOURNAL_DOUBTFUL);
    assert_int_equal(verdict_after(backend, 31, 31), JOURNAL_STALE);

    backend_free(backend);
    server_release(server);
    loop_fini(&loop);
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_doubt_ends_once_the_server_has_answered_probes_for_30_seconds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
