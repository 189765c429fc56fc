#include "report/wording.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/plural.h"

#define SELECTORS_NAMED_MAX 4

char *wording_of_pool(const struct config_pool *pool)
{
    char *placement = placement_options_describe(&pool->placement);
    char *text = must_format("%zu server%s by %s", pool->server_count, plural(pool->server_count),
                             placement);
    free(placement);
    return text;
}

char *wording_of_skew(const struct shares *shares)
{
    return must_format("skew %.3f: the largest ratio of a share to its fair share", shares->skew);
}

char *wording_of_shares_method(const struct shares *shares)
{
    if (shares->method == METHOD_EXACT)
        return must_format("exact, from the arcs of the ring");
    double margin = survey_margin(shares->servers[shares->fullest].actual, shares->sample_size);
    return must_format("sampled with %" PRIu64 " keys, ±%.2f%%", shares->sample_size, 100 * margin);
}

static void write_selector(FILE *out, const struct selector *selector)
{
    if (*selector->prefix)
        fprintf(out, "keys that start with '%s'", selector->prefix);
    else
        fputs(selector->listener ? "keys" : "keys with no route", out);
    if (selector->listener)
        fprintf(out, " sent to %s", selector->listener);
}

char *wording_of_flow(const struct plan *plan, const struct flow *flow)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    fprintf(out, "pool %s", flow->movement.after.pool->title);
    if (strcmp(flow->movement.before.pool->title, flow->movement.after.pool->title) != 0)
        fprintf(out, ", from pool %s", flow->movement.before.pool->title);
    for (size_t i = 0; plan->flow_count > flow->pair_count && i < flow->selector_count; i++) {
        fputs(i == 0 ? ": " : ", ", out);
        if (i == SELECTORS_NAMED_MAX) {
            fprintf(out, "and %zu more", flow->selector_count - i);
            break;
        }
        write_selector(out, &flow->selectors[i]);
    }
    fclose(out);
    return text;
}

char *wording_of_change(const struct movement *movement)
{
    char *before = wording_of_pool(movement->before.pool);
    char *after = wording_of_pool(movement->after.pool);
    bool is_same_scheme = placement_options_equal(&movement->before.pool->placement,
                                                  &movement->after.pool->placement);
    char *text = is_same_scheme
                     ? must_format("from %zu to %s", movement->before.pool->server_count, after)
                     : must_format("from %s to %s", before, after);
    free(before);
    free(after);
    return text;
}

char *wording_of_movement_method(const struct movement *movement)
{
    if (movement->method == METHOD_EXACT)
        return must_format("exact, from the arcs of the rings");
    if (movement->method == METHOD_KEYS)
        return must_format("counted on %" PRIu64 " of your keys", movement->total);
    return must_format("sampled with %" PRIu64 " keys, ±%.2f%%", movement->total,
                       100 * survey_margin(movement->moved, movement->total));
}

char *wording_of_added_zone(const struct config_pool *zone)
{
    return must_format("pool %s is added: it is filled from the other zones, and costs no miss",
                       zone->title);
}

char *wording_of_removed_zone(const struct config_pool *zone)
{
    return must_format(
        "pool %s is removed: no key is lost, if `mcring wait` has found the other zones whole",
        zone->title);
}
