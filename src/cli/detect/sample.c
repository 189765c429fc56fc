#include "cli/detect/sample.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "cli/command.h"
#include "cli/version_query.h"
#include "net/inquiry.h"
#include "protocol/metadump.h"
#include "protocol/reserved.h"

#define KEYS_IN_ALL 3000
#define KEYS_OF_A_SERVER_MIN 30

/* A crawler is silent while it walks empty buckets, so it gets several of the pool's timeouts. */
#define PATIENCE_IN_TIMEOUTS 5
#define BUSY_PAUSE (50 * MILLISECOND)

/* The listing of one server's keys. */
struct dump {
    struct sample *sample;
    unsigned server;
    int64_t patience;
    size_t room; /* for more keys */
    bool can_hang_up;
    bool busy;
    char *problem; /* with a line of the reply, or NULL */
};

static void keep(struct dump *dump, struct slice key)
{
    char *copy = must_calloc(key.size, 1);
    put_slice(copy, key);
    dump->sample->keys[dump->sample->key_count++] =
        (struct sample_key){{copy, key.size}, dump->server};
    dump->room--;
}

static char *describe_refusal(const char *line)
{
    const char *remedy = "give the addresses of memcached servers, not of a proxy, and note that "
                         "old versions cannot list keys";
    if (strstr(line, "crawler disabled"))
        remedy = "send it `lru_crawler enable`, then try again";
    if (strstr(line, "not allowed"))
        remedy = "it was started with -X, which turns dumps off, so take the placement from your "
                 "client's settings";
    return must_format("it will not list its keys (%.100s); %s", line, remedy);
}

static bool take_line(void *context, struct slice bytes)
{
    struct dump *dump = context;
    char line[METADUMP_LINE_MAX];
    (void)snprintf(line, sizeof line, "%.*s", (int)bytes.size, bytes.data);
    struct metadump_item item;
    enum metadump_line kind = metadump_parse(bytes, &item);
    dump->busy = kind == METADUMP_BUSY;
    if (kind == METADUMP_REFUSED)
        dump->problem = describe_refusal(line);
    if (kind == METADUMP_CROWDED)
        dump->problem = must_format("it is at its connection limit (memcached's -c); try again "
                                    "when it has a connection to spare");
    if (kind == METADUMP_MALFORMED)
        dump->problem = must_format("'%.100s' is no list of keys; is it memcached?", line);
    if (kind != METADUMP_ITEM)
        return kind == METADUMP_BEGIN;
    if (dump->room > 0 && !key_is_reserved(metadump_key(&item)))
        keep(dump, metadump_key(&item));
    return dump->room > 0 || !dump->can_hang_up;
}

/* Neither a short timeout nor Ctrl-C ends the dump of a server that a hang-up could crash. */
static enum inquiry_result run_to_end(struct inquiry *inquiry, const struct socket_address *target,
                                      const struct tls_profile *tls, const char *login)
{
    if (inquiry->patience < METADUMP_PATIENCE)
        inquiry->patience = METADUMP_PATIENCE;
    sigset_t deferred;
    sigset_t before;
    sigemptyset(&deferred);
    sigaddset(&deferred, SIGHUP);
    sigaddset(&deferred, SIGINT);
    sigaddset(&deferred, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &deferred, &before);
    enum inquiry_result result = inquiry_run(inquiry, target, tls, login);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

/* The functions that follow return NULL, or a problem that the caller frees. */

static char *read_keys(struct dump *dump)
{
    const struct config_pool *pool = dump->sample->pool;
    struct tls_profile *tls = config_server_tls(pool, &pool->servers[dump->server]);
    char *login = config_pool_login(pool);
    const struct socket_address *target = &dump->sample->targets[dump->server];
    struct inquiry inquiry = {.request = METADUMP_REQUEST,
                              .patience = dump->patience,
                              .on_line = take_line,
                              .context = dump};
    enum inquiry_result result = dump->can_hang_up ? inquiry_run(&inquiry, target, tls, login)
                                                   : run_to_end(&inquiry, target, tls, login);
    tls_profile_release(tls);
    free(login);
    if (result == INQUIRY_SILENT)
        return must_format("it listed nothing for %lld ms; try again, or raise the pool's timeout",
                           (long long)(inquiry.patience / MILLISECOND));
    if (result == INQUIRY_CLOSED)
        return must_format("it hung up before the end of its keys");
    return result == INQUIRY_FAILED ? must(strdup(inquiry.problem)) : dump->problem;
}

/* A server can stall while its listing waits for a reader. So servers are read one at a time,
 * with nothing slow in between, and we hang up as soon as we have enough, if that is safe. */
static char *list_keys(struct dump *dump)
{
    int64_t deadline = clock_now() + dump->patience;
    for (;;) {
        char *problem = read_keys(dump);
        if (problem || !dump->busy)
            return problem;
        if (clock_now() >= deadline)
            return must_format("its crawler is busy with another job; try again in a minute");
        usleep(BUSY_PAUSE);
    }
}

static void sample_server(struct sample *sample, unsigned server, const struct version_query *query,
                          size_t quota)
{
    struct dump dump = {.sample = sample,
                        .server = server,
                        .patience = PATIENCE_IN_TIMEOUTS * sample->pool->timeout,
                        .room = quota,
                        .can_hang_up =
                            query->answered && metadump_can_hang_up(slice_of(query->outcome))};
    sample->targets[server] = query->target;
    char *problem = query->answered ? list_keys(&dump) : must(strdup(query->outcome));
    if (problem)
        command_complain("server %s: %s", query->server->address.text, problem);
    else if (dump.room == quota)
        command_complain("warning: server %s holds no keys; leave it out unless clients use it",
                         query->server->address.text);
    sample->servers_failed += problem != NULL;
    sample->servers_with_keys += dump.room < quota;
    free(problem);
}

static int compare_keys(const void *left, const void *right)
{
    return slice_compare(((const struct sample_key *)left)->key,
                         ((const struct sample_key *)right)->key);
}

bool sample_init(struct sample *sample, const struct config_pool *pool,
                 const struct socket_address *dns)
{
    size_t count = pool->server_count;
    size_t quota = KEYS_IN_ALL / count;
    if (quota < KEYS_OF_A_SERVER_MIN)
        quota = KEYS_OF_A_SERVER_MIN;
    struct version_query *queries = must_calloc(count, sizeof *queries);
    for (size_t i = 0; i < count; i++)
        queries[i] = (struct version_query){.pool = pool, .server = &pool->servers[i]};
    if (!version_query_all(queries, count, dns)) {
        free(queries);
        return false;
    }

    *sample = (struct sample){.pool = pool,
                              .targets = must_calloc(count, sizeof *sample->targets),
                              .keys = must_calloc(count * quota, sizeof *sample->keys)};
    for (unsigned i = 0; i < count; i++) {
        sample_server(sample, i, &queries[i], quota);
        free(queries[i].outcome);
    }
    free(queries);
    qsort(sample->keys, sample->key_count, sizeof *sample->keys, compare_keys);
    return true;
}

void sample_fini(struct sample *sample)
{
    for (size_t i = 0; i < sample->key_count; i++)
        free((char *)sample->keys[i].key.data);
    free(sample->keys);
    free(sample->targets);
}

size_t sample_count_distinct(const struct sample *sample, const char *hash_tag,
                             const char *hash_stop)
{
    struct sample_key *parts = must_calloc(sample->key_count, sizeof *parts);
    for (size_t i = 0; i < sample->key_count; i++) {
        struct slice key = placement_part_before(sample->keys[i].key, slice_of(hash_stop));
        parts[i].key = *hash_tag ? placement_tagged_part(key, hash_tag, true) : key;
    }
    qsort(parts, sample->key_count, sizeof *parts, compare_keys);
    size_t count = 0;
    for (size_t i = 0; i < sample->key_count; i++)
        count += i == 0 || !slice_equal(parts[i - 1].key, parts[i].key);
    free(parts);
    return count;
}
