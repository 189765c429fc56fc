#include "report/tables.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/plural.h"
#include "config/schema/values.h"
#include "plan/forecast.h"
#include "plan/zone_changes.h"
#include "report/table.h"
#include "report/text.h"
#include "report/wording.h"

#define MOVES_SHOWN_MAX 20

/* Takes `bytes`. */
static void write_line(FILE *out, const char *indent, char *bytes)
{
    char *text = text_printable(bytes);
    fprintf(out, "%s%s\n", indent, text);
    free(text);
    free(bytes);
}

static void add_share(struct table *table, double share)
{
    /* Only nothing at all reads as zero. */
    if (share > 0 && share < 0.00005)
        table_add(table, "<0.01%%");
    else
        table_add(table, "%.2f%%", 100 * share);
}

static void add_server(struct table *table, const struct config_server *server)
{
    table_add(table, "%s", server->address.text);
    table_add(table, "%s", server->name ? server->name : "");
}

static void write_pool(FILE *out, const struct shares *shares)
{
    char *pool = wording_of_pool(shares->pool);
    write_line(out, "", must_format("pool %s: %s", shares->pool->title, pool));
    free(pool);

    struct table table = {.columns = "llrrrr"};
    table_add_all(&table,
                  (const char *[]){"server", "name", "weight", "share", "fair", "ratio", NULL});
    for (size_t i = 0; i < shares->pool->server_count; i++) {
        add_server(&table, &shares->pool->servers[i]);
        table_add(&table, PLACEMENT_WEIGHT_FORMAT, shares->pool->servers[i].weight);
        add_share(&table, shares->servers[i].actual);
        add_share(&table, shares->servers[i].fair);
        table_add(&table, "%.3f", shares->servers[i].actual / shares->servers[i].fair);
    }
    table_write(&table, out);
    for (size_t i = 0; i < shares->pool->drained_count; i++)
        write_line(
            out, "  ",
            must_format("%s is drained, and has no share", shares->pool->drained[i].address.text));
    write_line(out, "  ", wording_of_skew(shares));
    write_line(out, "  ", wording_of_shares_method(shares));
}

void tables_write_shares(FILE *out, const struct shares *pools, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fputs(i > 0 ? "\n" : "", out);
        write_pool(out, &pools[i]);
    }
}

static void write_figures(FILE *out, const struct movement *movement)
{
    struct table table = {.columns = "lrl"};
    char *method = wording_of_movement_method(movement);
    table_add(&table, "keys that move");
    add_share(&table, movement->moved);
    table_add(&table, "%s", method);
    table_add(&table, "least for fair shares");
    add_share(&table, movement->least);
    table_add(&table, "exact");
    table_add(&table, "with hash %% n");
    add_share(&table, movement->modulo);
    table_add(&table, "exact");
    table_write(&table, out);
    free(method);
}

static void write_servers(FILE *out, const struct movement *movement)
{
    struct table table = {.columns = "llrrrrl"};
    table_add_all(
        &table, (const char *[]){"server", "name", "before", "after", "loses", "gains", "", NULL});
    for (size_t i = 0; i < movement->server_count; i++) {
        const struct movement_server *server = &movement->servers[i];
        add_server(&table, server->server);
        add_share(&table, server->before);
        add_share(&table, server->after);
        add_share(&table, server->before - server->kept);
        add_share(&table, server->after - server->kept);
        table_add(&table, "%s", !server->in_before ? "added" : !server->in_after ? "removed" : "");
    }
    table_write(&table, out);
}

static void write_moves(FILE *out, const struct movement *movement)
{
    struct table table = {.columns = "llr"};
    table_add_all(&table, (const char *[]){"from", "to", "keys", NULL});
    double rest = 0;
    for (size_t i = 0; i < movement->move_count; i++) {
        const struct move *move = &movement->moves[i];
        if (i >= MOVES_SHOWN_MAX) {
            rest += move->share;
            continue;
        }
        table_add(&table, "%s", movement->servers[move->from].server->address.text);
        table_add(&table, "%s", movement->servers[move->to].server->address.text);
        add_share(&table, move->share);
    }
    if (rest > 0) {
        table_add(&table, "%zu more", movement->move_count - MOVES_SHOWN_MAX);
        table_add(&table, "(see --json)");
        add_share(&table, rest);
    }
    table_write(&table, out);
}

static void write_phases(FILE *out, const struct forecast *forecast)
{
    static const char *const meanings[HANDOVER_PHASE_COUNT] = {
        [HANDOVER_HOME] = "the old servers go on serving, while other proxies get the change",
        [HANDOVER_READABLE] = "a key is found on its old server, and moves when it is used",
        [HANDOVER_SWEEPING] = "keys move when they are used, and the sweep moves the rest",
        [HANDOVER_CLOSED] = "keys that move miss, and their old copies are never used",
        [HANDOVER_DELETING] = "keys that have not moved miss, and their old copies are deleted",
    };
    struct table table = {.columns = "lrl"};
    table_add_all(&table, (const char *[]){"handover", "from", "", NULL});
    for (size_t i = 0; i < forecast->phase_count; i++) {
        char *from = value_duration.describe(&forecast->phases[i].from);
        table_add(&table, "%s", handover_phase_names[forecast->phases[i].phase]);
        table_add(&table, "%s", from);
        table_add(&table, "%s", meanings[forecast->phases[i].phase]);
        free(from);
    }
    table_write(&table, out);
    if (forecast->reads_move_from == 0)
        return;
    char *end = value_duration.describe(&forecast->reads_move_from);
    fprintf(out, "  reads move no keys until %s, as other proxies may be in their rollout\n", end);
    free(end);
}

static void write_sweep(FILE *out, const struct forecast *forecast)
{
    if (!forecast->sweep_moves_keys) {
        fputs("  no sweep comes in time, so keys that nobody uses are lost\n", out);
        return;
    }
    const struct forecast_phase *phase = forecast->phases;
    while (phase->phase != HANDOVER_SWEEPING)
        phase++;
    fprintf(out, "  at %u keys a second, the sweep has time for at most %.0f keys\n",
            forecast->sweep_rate,
            forecast->sweep_rate * ((double)(phase->to - phase->from) / SECOND));
    if (forecast->sweep_takes_its_time)
        fputs("  as `handover` is not set, a sweep that needs longer extends these times\n", out);
}

static void write_removed(FILE *out, const struct forecast *forecast)
{
    char *length = value_duration.describe(&forecast->removed_are_read_for);
    for (size_t i = 0; i < forecast->removed_count && i < MOVES_SHOWN_MAX; i++) {
        const char *server = forecast->removed[i]->address.text;
        write_line(out, "  ",
                   !forecast->keeps_keys
                       ? must_format("%s can be switched off after the reload", server)
                       : must_format("keep %s running for %s%s", server, length,
                                     forecast->sweep_moves_keys
                                         ? ", or until the log says that it can be switched off"
                                         : ""));
    }
    if (forecast->removed_count > MOVES_SHOWN_MAX)
        fprintf(out, "  and likewise %zu more (see --json)\n",
                forecast->removed_count - MOVES_SHOWN_MAX);
    free(length);
}

static void write_forecast(FILE *out, const struct plan *plan, const struct flow *flow)
{
    struct forecast forecast;
    if (!forecast_init(&forecast, plan, flow))
        return;
    fputc('\n', out);
    if (forecast.phase_count > 0)
        write_phases(out, &forecast);
    else
        fputs("  no handover: keys that move miss, and undoing the change can bring old values "
              "back\n",
              out);
    if (forecast.keeps_keys)
        write_sweep(out, &forecast);
    write_removed(out, &forecast);
    forecast_fini(&forecast);
}

static void write_flow(FILE *out, const struct plan *plan, const struct flow *flow)
{
    const struct movement *movement = &flow->movement;
    write_line(out, "", wording_of_flow(plan, flow));
    write_line(out, "  ", wording_of_change(movement));
    if (movement->total == 0) {
        fputs("  none of your keys\n", out);
        return;
    }
    write_figures(out, movement);
    if (movement->method == METHOD_SAMPLED && flow_depends_on_keys(flow))
        write_line(out, "  ",
                   must_format("the part of a key that is hashed changes, so this holds for keys "
                               "like %s; try your own with --keys",
                               movement->sample.text));
    if (movement->move_count > 0) {
        fputc('\n', out);
        write_servers(out, movement);
        fputc('\n', out);
        write_moves(out, movement);
    }
    write_forecast(out, plan, flow);
}

static void write_added_zone(FILE *out, const struct config_pool *zone)
{
    write_line(out, "\n", wording_of_added_zone(zone));
    write_line(out, "  ", wording_of_pool(zone));
    if (zone->rollout == 0)
        return;
    char *length = value_duration.describe(&zone->rollout);
    fprintf(
        out,
        "  it takes writes for %s before its refill starts, while other proxies get the change\n",
        length);
    free(length);
}

static void write_zone_changes(FILE *out, const struct plan *plan, const struct flow *flow)
{
    unsigned passed_over = zone_changes_count_passed_over(plan, flow);
    if (passed_over > 0)
        write_line(out, "\n",
                   must_format("pool %s has %u more zone%s, to which pool %s hands over no keys",
                               flow->movement.after.pool->name, passed_over, plural(passed_over),
                               flow->movement.before.pool->name));
    struct zone_changes changes;
    if (!zone_changes_find(&changes, plan, flow))
        return;
    for (size_t i = 0; i < changes.added_count; i++)
        write_added_zone(out, changes.added[i]);
    for (size_t i = 0; i < changes.removed_count; i++) {
        write_line(out, "\n", wording_of_removed_zone(changes.removed[i]));
        fputs(
            "  once every proxy has reloaded, the servers that no pool lists can be switched off\n",
            out);
    }
}

static const char *remark_on(const struct plan *plan, const struct plan_pool *pool)
{
    if (plan_pool_is_reached(plan, pool))
        return "";
    if (plan->uses_keys)
        return ", and none of your keys were counted for it; see --pool";
    return pool->after_pool == CONFIG_NO_POOL ? ", and no pool takes over its keys"
                                              : ", and no earlier keys reach it";
}

void tables_write_plan(FILE *out, const struct plan *plan)
{
    const char *gap = "";
    for (size_t i = 0; i < plan->flow_count; i++, gap = "\n") {
        fputs(gap, out);
        write_flow(out, plan, &plan->flows[i]);
        write_zone_changes(out, plan, &plan->flows[i]);
    }
    size_t count;
    struct plan_pool *pools = plan_pools(plan, &count);
    for (const struct plan_pool *pool = pools; pool < pools + count; pool++) {
        const char *remark = remark_on(plan, pool);
        if (*remark || strcmp(pool->status, "kept") != 0) {
            write_line(out, gap, must_format("pool %s is %s%s", pool->name, pool->status, remark));
            gap = "";
        }
    }
    free(pools);
}
