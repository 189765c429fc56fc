#include "cli/version_query.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "cli/command.h"
#include "net/inquiry.h"
#include "net/loop.h"
#include "net/resolver.h"

#define QUERIES_AT_ONCE 64

struct version_query_queue {
    struct version_query *queries;
    size_t count;
    _Atomic size_t next;
};

static void on_addresses(void *context, struct resolver_answer *answer)
{
    struct version_query *query = context;
    if (answer->error) {
        query->outcome = must_format("the name does not resolve: %s", answer->error);
        return;
    }
    query->target = answer->addresses[0];
    socket_address_set_port(&query->target, query->server->address.port);
}

/* Gives each query its target, or else its outcome. */
static bool find_targets(struct version_query *queries, size_t count,
                         const struct socket_address *dns)
{
    struct loop loop;
    if (!loop_init(&loop))
        return false;
    struct resolver *resolver = resolver_new(&loop, dns);
    bool can_resolve = resolver != NULL;
    for (size_t i = 0; can_resolve && i < count; i++) {
        const struct address *address = &queries[i].server->address;
        queries[i].target = address->socket;
        if (address->kind == ADDRESS_NAME)
            resolver_find(resolver, address->host, NULL, on_addresses, &queries[i]);
    }
    for (size_t i = 0; can_resolve && i < count; i++) {
        while (queries[i].target.size == 0 && !queries[i].outcome)
            loop_turn(&loop);
    }
    resolver_free(resolver);
    loop_fini(&loop);
    return can_resolve;
}

static bool take_version(void *context, struct slice line)
{
    struct version_query *query = context;
    const char *refusal = dialect_refusal(line);
    query->answered = dialect_read_version(&query->dialect, line);
    if (query->answered)
        query->outcome = must(strdup(query->dialect.version));
    else
        query->outcome =
            must(strdup(refusal ? refusal : "its reply is no version; is it memcached?"));
    return false;
}

static bool take_setting(void *context, struct slice line)
{
    dialect_read_settings(context, line);
    return slice_starts_with(line, SLICE("STAT "));
}

/* As in the proxy, a server that is silent is known by its version alone, and one that hangs up is
 * not memcached, whatever version it passes on. */
static void ask_for_settings(struct version_query *query, const struct tls_profile *tls,
                             const char *login)
{
    struct inquiry inquiry = {.request = "stats settings\r\n",
                              .patience = query->pool->timeout,
                              .on_line = take_setting,
                              .context = &query->dialect};
    if (inquiry_run(&inquiry, &query->target, tls, login) == INQUIRY_CLOSED)
        query->dialect.abilities = 0;
}

static void ask_for_version(struct version_query *query)
{
    int64_t timeout = query->pool->timeout;
    struct tls_profile *tls = config_server_tls(query->pool, query->server);
    char *login = config_pool_login(query->pool);
    struct inquiry inquiry = {
        .request = "version\r\n", .patience = timeout, .on_line = take_version, .context = query};
    enum inquiry_result result = inquiry_run(&inquiry, &query->target, tls, login);
    if (result == INQUIRY_FAILED)
        query->outcome = must(strdup(inquiry.problem));
    else if (result == INQUIRY_SILENT)
        query->outcome = must_format("no answer within %lld ms",
                                     (long long)((timeout + MILLISECOND - 1) / MILLISECOND));
    else if (result == INQUIRY_CLOSED)
        query->outcome = must_format("the connection was refused or closed; is memcached running "
                                     "there, and does it require %s?",
                                     tls ? "a client certificate" : "TLS");
    else if (dialect_has(&query->dialect, CAN_ADMIN))
        ask_for_settings(query, tls, login);
    tls_profile_release(tls);
    free(login);
}

static void *work_through(void *argument)
{
    struct version_query_queue *queue = argument;
    size_t index;
    while ((index = atomic_fetch_add(&queue->next, 1)) < queue->count) {
        if (!queue->queries[index].outcome)
            ask_for_version(&queue->queries[index]);
    }
    return NULL;
}

bool version_query_all(struct version_query *queries, size_t count,
                       const struct socket_address *dns)
{
    if (!find_targets(queries, count, dns)) {
        command_complain("cannot set up the resolver, so no server was tried");
        return false;
    }
    struct version_query_queue queue = {.queries = queries, .count = count};
    pthread_t threads[QUERIES_AT_ONCE - 1];
    size_t started = 0;
    while (started + 1 < count && started + 1 < QUERIES_AT_ONCE &&
           pthread_create(&threads[started], NULL, work_through, &queue) == 0)
        started++;
    work_through(&queue);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return true;
}
