#include "cli/probe.h"

#include <libmemcached/memcached.h>
#include <limits.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/loop.h"
#include "net/resolver.h"

#define PROBES_AT_ONCE 64

/* What libmemcached reports for a server whose version it does not know. */
#define NO_VERSION UINT8_MAX

struct probe_queue {
    struct probe *probes;
    size_t count;
    _Atomic size_t next;
};

static void on_addresses(void *context, struct resolver_answer *answer)
{
    struct probe *probe = context;
    if (answer->error) {
        probe->outcome = must_format("the name does not resolve: %s", answer->error);
        return;
    }
    probe->target = answer->addresses[0];
    socket_address_set_port(&probe->target, probe->server->address.port);
}

/* Gives each probe its target, or else its outcome. */
static bool find_targets(struct probe *probes, size_t count, const struct socket_address *dns)
{
    struct loop loop;
    if (!loop_init(&loop))
        return false;
    struct resolver *resolver = resolver_new(&loop, dns);
    bool can_resolve = resolver != NULL;
    for (size_t i = 0; can_resolve && i < count; i++) {
        const struct address *address = &probes[i].server->address;
        probes[i].target = address->socket;
        if (address->kind == ADDRESS_NAME)
            resolver_find(resolver, address->host, NULL, on_addresses, &probes[i]);
    }
    for (size_t i = 0; can_resolve && i < count; i++) {
        while (probes[i].target.size == 0 && !probes[i].outcome)
            loop_turn(&loop);
    }
    resolver_free(resolver);
    loop_fini(&loop);
    return can_resolve;
}

static void add_server(memcached_st *client, const struct probe *probe)
{
    const struct socket_address *target = &probe->target;
    char ip[NI_MAXHOST] = "";
    if (target->any.sa_family == AF_UNIX) {
        memcached_server_add_unix_socket(client, target->local.sun_path);
    } else {
        getnameinfo(&target->any, target->size, ip, sizeof ip, NULL, 0, NI_NUMERICHOST);
        memcached_server_add(client, ip, probe->server->address.port);
    }
}

/* libmemcached's own messages name its pointers and source files, and lose a connect's errno. */
static char *describe_failure(const memcached_st *client, int milliseconds)
{
    switch (memcached_last_error(client)) {
    case MEMCACHED_TIMEOUT:
        return must_format("no answer within %d ms", milliseconds);
    case MEMCACHED_ERRNO:
        return must(strdup(strerror(memcached_last_error_errno(client))));
    case MEMCACHED_CONNECTION_FAILURE:
        return must_format("the connection was refused or closed; is memcached running there?");
    case MEMCACHED_CLIENT_ERROR:
        return must_format("it refused the command; does it require authentication?");
    default:
        return must_format("its reply is no version; is it memcached, with a connection to spare?");
    }
}

static void ask_for_version(struct probe *probe)
{
    int64_t rounded_up = (probe->pool->timeout + MILLISECOND - 1) / MILLISECOND;
    int milliseconds = rounded_up < INT_MAX ? (int)rounded_up : INT_MAX;
    memcached_st *client = must(memcached_create(NULL));
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, (uint64_t)milliseconds);
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_POLL_TIMEOUT, (uint64_t)milliseconds);
    add_server(client, probe);

    memcached_return_t result = memcached_version(client);
    const memcached_instance_st *server = memcached_server_instance_by_position(client, 0);
    probe->answered =
        memcached_success(result) && memcached_server_major_version(server) != NO_VERSION;
    if (probe->answered)
        probe->outcome = must_format("%u.%u.%u", memcached_server_major_version(server),
                                     memcached_server_minor_version(server),
                                     memcached_server_micro_version(server));
    else
        probe->outcome = describe_failure(client, milliseconds);
    memcached_free(client);
}

static void *work_through(void *argument)
{
    struct probe_queue *queue = argument;
    size_t index;
    while ((index = atomic_fetch_add(&queue->next, 1)) < queue->count) {
        if (!queue->probes[index].outcome)
            ask_for_version(&queue->probes[index]);
    }
    return NULL;
}

bool probe_all(struct probe *probes, size_t count, const struct socket_address *dns)
{
    if (!find_targets(probes, count, dns))
        return false;
    struct probe_queue queue = {.probes = probes, .count = count};
    pthread_t threads[PROBES_AT_ONCE - 1];
    size_t started = 0;
    while (started + 1 < count && started + 1 < PROBES_AT_ONCE &&
           pthread_create(&threads[started], NULL, work_through, &queue) == 0)
        started++;
    work_through(&queue);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return true;
}
