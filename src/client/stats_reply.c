#include "client/stats_reply.h"

#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/slice.h"
#include "config/config.h"

#define V(name) (1U << VERB_##name)
#define READS (V(GET) | V(GETS) | V(MG))
#define STORES (V(SET) | V(ADD) | V(REPLACE) | V(APPEND) | V(PREPEND) | V(CAS) | V(MS))
#define TOUCHES (V(TOUCH) | V(GAT) | V(GATS))

#define HITS (1U << OUTCOME_HIT)
#define MISSES (1U << OUTCOME_MISS)
#define OTHERS (1U << OUTCOME_OTHER)
#define FAILURES ((1U << OUTCOME_FAILED) | (1U << OUTCOME_ERROR))
#define ALL (HITS | MISSES | OTHERS | FAILURES)

static const struct key_total {
    const char *name;
    unsigned verbs;
    unsigned outcomes;
} key_totals[] = {
    {"cmd_get", READS, ALL},
    {"cmd_set", STORES, ALL},
    {"cmd_flush", V(FLUSH_ALL), ALL},
    {"cmd_touch", TOUCHES, ALL},
    {"get_hits", READS, HITS},
    {"get_misses", READS, MISSES | FAILURES},
    {"delete_misses", V(DELETE) | V(MD), MISSES},
    {"delete_hits", V(DELETE) | V(MD), HITS},
    {"incr_misses", V(INCR) | V(MA), MISSES},
    {"incr_hits", V(INCR) | V(MA), HITS},
    {"decr_misses", V(DECR), MISSES},
    {"decr_hits", V(DECR), HITS},
    {"cas_misses", V(CAS), MISSES},
    {"cas_hits", V(CAS), HITS},
    {"cas_badval", V(CAS), OTHERS},
    {"touch_hits", TOUCHES, HITS},
    {"touch_misses", TOUCHES, MISSES},
};

static uint64_t add_keys(const struct pool_stats *stats, const struct key_total *total)
{
    uint64_t sum = 0;
    for (unsigned verb = 0; verb < VERB_COUNT; verb++) {
        for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
            if ((total->verbs >> verb) & (total->outcomes >> outcome) & 1)
                sum += counter_read(&stats->keys[verb][outcome]);
        }
    }
    return sum;
}

static char *put_stat(char *to, const char *name, uint64_t value)
{
    to = put_slice(put_slice(put_slice(to, SLICE("STAT ")), slice_of(name)), SLICE(" "));
    return put_slice(put_number(to, value), SLICE("\r\n"));
}

static char *put_time(char *to, const char *name, struct timeval time)
{
    char line[64];
    (void)snprintf(line, sizeof line, "STAT %s %lld.%06ld\r\n", name, (long long)time.tv_sec,
                   (long)time.tv_usec);
    return put_slice(to, slice_of(line));
}

static char *put_general(char *to, const struct totals *totals, const struct config *config)
{
    const struct counters *all = &totals->counters;
    int64_t uptime = (clock_now() - totals->started) / SECOND;
    to = put_stat(to, "pid", (uint64_t)getpid());
    to = put_stat(to, "uptime", (uint64_t)uptime);
    /* As in memcached, the two always differ by the same amount, by which a peer knows the process.
     */
    to = put_stat(to, "time", (uint64_t)(totals->started_unix + uptime));
    to = put_slice(to, SLICE("STAT version " STATS_VERSION "\r\n"));
    to = put_stat(to, "threads", totals->threads);
    to = put_stat(to, "curr_connections", totals->clients);
    to = put_stat(to, "total_connections", totals->accepted);
    to = put_stat(to, "rejected_connections", totals->rejected);
    for (size_t i = 0; i < COUNT_OF(key_totals); i++)
        to = put_stat(to, key_totals[i].name, add_keys(&all->poolless, &key_totals[i]));
    to = put_stat(to, "bytes_read", counter_read(&all->bytes_read));
    to = put_stat(to, "bytes_written", counter_read(&all->bytes_written));
    to = put_stat(to, "buffered_bytes", totals->buffered);
    to = put_stat(to, "max_connections", config->limits.clients);
    to = put_stat(to, "pointer_size", CHAR_BIT * sizeof(void *));
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    to = put_time(to, "rusage_user", used.ru_utime);
    to = put_time(to, "rusage_system", used.ru_stime);
    for (unsigned i = 0; i < USAGE_COUNT; i++)
        to = put_stat(to, usage_names[i], counter_read(&totals->servers.figures[i]));
    return to;
}

static char *put_settings(char *to, const struct totals *totals, const struct config *config)
{
    to = put_stat(to, "maxbytes", counter_read(&totals->servers.figures[USAGE_LIMIT]));
    to = put_stat(to, "maxconns", config->limits.clients);
    to = put_stat(to, "num_threads", totals->threads);
    to = put_stat(to, "item_size_max", config->limits.value);
    to = put_stat(to, "read_buf_mem_limit", config->limits.memory);
    /* By this, an mcring in front knows that it has no cache here. */
    to = put_slice(to, SLICE("STAT proxy_enabled yes\r\n"));
    to = put_slice(to, SLICE("STAT flush_enabled "));
    return put_slice(to, config->allow_flush ? SLICE("yes\r\n") : SLICE("no\r\n"));
}

void stats_reply_write(char text[STATS_SIZE_MAX], struct slice group, const struct totals *totals,
                       const struct config *config)
{
    char *to = text;
    if (group.size == 0)
        to = put_general(to, totals, config);
    else if (slice_equal(group, SLICE("settings")))
        to = put_settings(to, totals, config);
    *put_slice(to, SLICE("END\r\n")) = '\0';
}
