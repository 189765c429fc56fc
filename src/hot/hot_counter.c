#include "hot/hot_counter.h"

#include <stddef.h>

#include "base/clock.h"

bool hot_counter_add(struct hot_counter *counter, uint64_t hash, int64_t now)
{
    struct hot_count *bucket = counter->buckets[hash % HOT_COUNTER_BUCKETS];
    struct hot_count first = {.since = now, .tag = (uint32_t)(hash >> 32), .reads = 1};
    struct hot_count *free = NULL;
    for (struct hot_count *count = bucket; count < bucket + HOT_COUNTER_WAYS; count++) {
        if (count->reads == 0) {
            free = count;
        } else if (count->tag == first.tag && now - count->since > SECOND) {
            *count = first;
            return false;
        } else if (count->tag == first.tag) {
            count->reads = (count->reads + 1) % HOT_READS;
            return count->reads == 0;
        }
    }
    for (size_t i = 0; !free && i < HOT_COUNTER_WAYS; i++)
        bucket[i].reads--;
    if (free)
        *free = first;
    return false;
}
