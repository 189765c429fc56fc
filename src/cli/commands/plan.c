/* `mcring plan`: what a change of configuration would move. */
#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cli/key_list.h"
#include "cli/preview.h"
#include "plan/zone_changes.h"
#include "report/json.h"
#include "report/picture.h"
#include "report/tables.h"
#include "route/ring_set.h"

/* A figure from part of a list would mislead, so any bad line fails it. */
static bool count_keys(struct plan *plan, const char *path)
{
    if (!plan_expect_keys(plan)) {
        command_complain("listeners with pools of their own make it ambiguous where these keys go; "
                         "choose a pool with --pool NAME");
        return false;
    }
    bool piped = strcmp(path, "-") == 0;
    struct key_list list = {.stream = piped ? stdin : fopen(path, "r"),
                            .name = piped ? "standard input" : path,
                            .takes_metadump = true};
    if (!list.stream) {
        command_complain("cannot read the keys in %s: %s", path, strerror(errno));
        return false;
    }
    bool empty = true;
    for (struct slice key; key_list_next(&list, &key); empty = false)
        plan_count_key(plan, key);
    if (!piped)
        fclose(list.stream);
    if (empty && !list.failed)
        command_complain("%s holds no keys; give one key a line, or a metadump", list.name);
    return !empty && !list.failed;
}

static bool work_out(struct plan *plan, const struct arguments *arguments)
{
    const char *pool = arguments->options[OPTION_POOL];
    if (pool && !plan_keep_to_pool(plan, pool)) {
        command_complain("'%s' is neither a pool of both files nor the pool of a listener that "
                         "both have; check the name after --pool",
                         pool);
        return false;
    }
    if (arguments->options[OPTION_KEYS] && !count_keys(plan, arguments->options[OPTION_KEYS]))
        return false;
    plan_finish(plan);
    return true;
}

/* Only a ring can be lopsided, and its arcs are quick to walk. */
static void check_balance(const struct ring_set *ring_set)
{
    for (unsigned i = 0; i < ring_set_config(ring_set)->pool_count; i++) {
        if (placement_arc_range(ring_set_placement(ring_set, i)) == 0)
            continue;
        struct shares shares;
        shares_init(&shares, ring_set, i);
        preview_check_balance(&shares);
        shares_fini(&shares);
    }
}

static void warn_of_crossing(const struct zone_crossing *crossing)
{
    bool is_one = crossing->count == 1;
    char *servers = is_one ? must_format("server %s moves", crossing->first->address.text)
                           : must_format("server %s and %zu more move",
                                         crossing->first->address.text, crossing->count - 1);
    command_complain("warning: %s from pool %s to pool %s in one step; use two reloads: remove %s, "
                     "let the handover end, and then add %s",
                     servers, crossing->from->title, crossing->to->title, is_one ? "it" : "them",
                     is_one ? "it" : "them");
    free(servers);
}

static void check_zones(const struct plan *plan)
{
    for (size_t i = 0; i < plan->flow_count; i++) {
        struct zone_changes changes;
        if (!zone_changes_find(&changes, plan, &plan->flows[i]))
            continue;
        for (size_t j = 0; j < changes.crossing_count; j++)
            warn_of_crossing(&changes.crossings[j]);
        if (changes.added_count > 0 && changes.after->rollout == 0)
            command_complain("warning: pool %s gains a zone, which misses the writes of a proxy "
                             "that has not reloaded; with several proxies, set `rollout`",
                             changes.after->name);
    }
}

/* For each prefix that `strips` strips and `other` does not. */
static void check_strips(const struct ring_set *strips, const struct ring_set *other)
{
    const struct config *config = ring_set_config(strips);
    for (size_t i = 0; i < config->route_count; i++) {
        const struct config_route *route = &config->routes[i];
        struct slice prefix = slice_of(route->prefix);
        if (route->strip && ring_set_resolve(other, CONFIG_NO_POOL, prefix).stored.size > 0)
            command_complain("warning: only one file strips '%s', so keys with that prefix become "
                             "other items; no handover carries their values over",
                             route->prefix);
    }
}

static bool report(const struct plan *plan, const struct arguments *arguments)
{
    if (arguments->options[OPTION_JSON])
        json_write_document(stdout, json_of_plan(plan));
    else
        tables_write_plan(stdout, plan);
    check_balance(plan->after);
    check_zones(plan);
    check_strips(plan->before, plan->after);
    check_strips(plan->after, plan->before);

    const char *path = arguments->options[OPTION_SVG];
    if (!path)
        return true;
    FILE *picture = preview_open_picture(arguments);
    if (picture)
        picture_write_plan(picture, plan);
    return picture && preview_close_picture(picture, path);
}

static int compare_files(const struct arguments *arguments)
{
    struct ring_set *before = preview_load(&(struct config_source){.path = arguments->operands[0]});
    struct ring_set *after = preview_load(&(struct config_source){.path = arguments->operands[1]});
    bool reported = false;
    if (before && after) {
        struct plan plan;
        plan_init(&plan, before, after);
        reported = work_out(&plan, arguments) && report(&plan, arguments);
        plan_fini(&plan);
    }
    ring_set_release(before);
    ring_set_release(after);
    return reported ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_plan = {
    .name = "plan",
    .summary = "show what a change of configuration would move",
    .usage = "Usage: mcring plan OLD NEW [--keys FILE] [--pool NAME] [--json] [--svg OUT]\n"
             "\n"
             "Compares two configuration files. Shows the share of keys that would change server,\n"
             "from which to which, beside the least that must move and what hash % n would move.\n"
             "Says what handover will do, and for how long removed servers must stay up.\n"
             "Uses no network, except to discover servers.\n",
    .options = OPTION_BIT(OPTION_KEYS) | OPTION_BIT(OPTION_POOL) | OPTION_BIT(OPTION_JSON) |
               OPTION_BIT(OPTION_SVG),
    .operands = {2, 2, "two configuration files, as in: mcring plan OLD NEW"},
    .run = compare_files,
};
