#include "admin/status_json_traffic.h"

#include "admin/status.h"
#include "base/alloc.h"
#include "route/snapshot.h"

/* Without the empty buckets at the end, which are most of a large pool's text. */
static json_t *buckets_json(const struct latencies *latencies)
{
    size_t count = LATENCY_BUCKETS;
    while (count > 0 && latencies->buckets[count - 1] == 0)
        count--;
    json_t *buckets = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(buckets, json_integer((json_int_t)latencies->buckets[i]));
    return buckets;
}

json_t *status_json_server_traffic(const struct server_stats *stats)
{
    uint64_t reads = 0;
    uint64_t requests = 0;
    uint64_t errors = 0;
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
        uint64_t both = stats->reads[outcome] + stats->others[outcome];
        reads += stats->reads[outcome];
        requests += both;
        errors += outcome == OUTCOME_ERROR || outcome == OUTCOME_FAILED ? both : 0;
    }
    /* clang-format off */
    return must(json_pack("{sI sI sI sI sI so}",
        "requests", (json_int_t)requests,
        "reads", (json_int_t)reads,
        "hits", (json_int_t)stats->reads[OUTCOME_HIT],
        "misses", (json_int_t)stats->reads[OUTCOME_MISS],
        "errors", (json_int_t)errors,
        "latency_buckets", buckets_json(&stats->latencies)));
    /* clang-format on */
}

json_t *status_json_pool_traffic(const struct pool_stats *stats)
{
    struct server_stats sum = {0};
    for (size_t i = 0; i < VERB_COUNT; i++)
        counters_add(verbs[i].fetches_value ? sum.reads : sum.others, stats->keys[i],
                     OUTCOME_COUNT);
    COUNTERS_ADD(&sum.latencies, &stats->latencies);
    return status_json_server_traffic(&sum);
}

json_t *status_json_traffic(const struct status *status)
{
    struct pool_stats total = {0};
    COUNTERS_ADD(&total, &status->counters.poolless);
    if (status->snapshot)
        stats_book_add_up(status->snapshot->book, &total);
    return status_json_pool_traffic(&total);
}

json_t *status_json_refused(const struct status *status)
{
    json_t *causes = must(json_pack("{sI}", "client_limit", (json_int_t)status->clients_rejected));
    for (size_t i = 0; i < REFUSAL_COUNT; i++)
        json_object_set_new(causes, refusal_names[i],
                            json_integer((json_int_t)status->counters.refusals[i]));
    return causes;
}
