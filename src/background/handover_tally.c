#include "background/handover_tally.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "route/snapshot.h"

static void set_left(struct owner_count *count, size_t left)
{
    count->ever += left > count->left ? left - count->left : 0;
    count->left = left;
}

static void count_owners(struct handover_tally *tally, const struct snapshot *snapshot)
{
    bool *seen = must_calloc(snapshot->endpoint_count, sizeof *seen);
    size_t owners = 0;
    size_t removed = 0;
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        HANDOVER_EACH_MEMBER (&snapshot->handovers[i], at) {
            int endpoint = server_map_endpoint(&snapshot->handovers[i].map, at);
            owners += !seen[endpoint];
            removed += !seen[endpoint] && snapshot->endpoints[endpoint].is_removed;
            seen[endpoint] = true;
        }
    }
    free(seen);
    set_left(&tally->owners, owners);
    set_left(&tally->removed, removed);
}

void handover_tally_follow(struct handover_tally *tally, const struct snapshot *snapshot)
{
    bool was_under_way = tally->began != 0 && tally->ended == 0;
    size_t count = snapshot->handover_count;
    if (!was_under_way && count == 0)
        return;
    if (!was_under_way)
        *tally = (struct handover_tally){.began = snapshot->handovers[count - 1].began};
    struct pool_stats total = {0};
    stats_book_add_up(snapshot->book, &total);
    for (size_t i = 0; i < OLD_COPY_COUNT; i++) {
        if (!was_under_way)
            tally->keys_before[i] = total.old_copies[i];
        tally->keys[i] = total.old_copies[i] - tally->keys_before[i];
    }
    count_owners(tally, snapshot);
    if (count == 0)
        tally->ended = clock_now();
}
