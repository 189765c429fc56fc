#include "cli/probe.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "cli/command.h"
#include "cli/inquiry.h"
#include "net/loop.h"
#include "net/resolver.h"

#define PROBES_AT_ONCE 64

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

static bool take_version(void *context, const char *line)
{
    struct probe *probe = context;
    const char *refusal = dialect_refusal(slice_of(line));
    probe->answered = dialect_read_version(&probe->dialect, slice_of(line));
    if (probe->answered)
        probe->outcome = must(strdup(probe->dialect.version));
    else
        probe->outcome =
            must(strdup(refusal ? refusal : "its reply is no version; is it memcached?"));
    return false;
}

static bool take_setting(void *context, const char *line)
{
    dialect_read_settings(context, slice_of(line));
    return strncmp(line, "STAT ", strlen("STAT ")) == 0;
}

/* As in the proxy, a server that is silent is known by its version alone, and one that hangs up is
 * not memcached, whatever version it passes on. */
static void ask_for_settings(struct probe *probe, struct inquiry inquiry)
{
    char *problem;
    inquiry.request = "stats settings\r\n";
    inquiry.on_line = take_setting;
    inquiry.context = &probe->dialect;
    if (inquiry_run(&inquiry, &problem) == INQUIRY_CLOSED)
        probe->dialect.abilities = 0;
    free(problem);
}

static void ask_for_version(struct probe *probe)
{
    int64_t timeout = probe->pool->timeout;
    struct tls_profile *tls = config_server_tls(probe->pool, probe->server);
    struct inquiry inquiry = {&probe->target, tls, "version\r\n", timeout, take_version, probe};
    char *problem;
    enum inquiry_result result = inquiry_run(&inquiry, &problem);
    if (result == INQUIRY_FAILED)
        probe->outcome = problem;
    else if (result == INQUIRY_SILENT)
        probe->outcome = must_format("no answer within %lld ms",
                                     (long long)((timeout + MILLISECOND - 1) / MILLISECOND));
    else if (result == INQUIRY_CLOSED)
        probe->outcome = must_format("the connection was refused or closed; is memcached running "
                                     "there, and does it require %s?",
                                     tls ? "a client certificate" : "TLS");
    else if (dialect_has(&probe->dialect, CAN_ADMIN))
        ask_for_settings(probe, inquiry);
    tls_profile_release(tls);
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
    if (!find_targets(probes, count, dns)) {
        command_complain("cannot set up the resolver, so no server was tried");
        return false;
    }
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
