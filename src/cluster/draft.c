#include "cluster/draft.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "cluster/layout.h"
#include "refill/roster.h"
#include "route/snapshot.h"

/* A server's "guests": it stands in for another, or has until the last commit. Its former guests
 * are deleted before the next. */
enum {
    GUESTS_FORMER = 1,
    GUESTS_PRESENT,
};
/* A return waits this long for the members that have yet to find the server answering. Their
 * requests to it would fail. */
#define RETURN_PATIENCE (500 * MILLISECOND)
/* More members than this that suspect a server prompt no more probes. */
#define SUSPECTS_MAX 3
/* The bytes that keys in doubt may add to the state. */
#define DOUBTS_SIZE_MAX (256U << 10)

void draft_init(struct draft *draft, const json_t *state)
{
    *draft = (struct draft){.state = document_draft(state)};
}

void draft_fini(struct draft *draft)
{
    json_decref(draft->state);
}

static const json_t *layout_of(const struct draft *draft)
{
    return json_object_get(draft->state, "layout");
}

static bool is_out(const json_t *server)
{
    return json_object_get(server, "out") != NULL;
}

static void move_keys(struct draft *draft)
{
    draft->is_proposal = draft->moves_keys = true;
}

/* Debts */

static bool has_unread_server(const struct draft *draft, size_t pool)
{
    bool has_one = false;
    LAYOUT_EACH (layout_of(draft), pool, address) {
        const json_t *server = document_server(draft->state, address);
        has_one |= is_out(server) || field_flag(server, "behind");
    }
    return has_one;
}

static bool has_zone(const json_t *layout, const char *zone)
{
    for (size_t i = 0; *zone && i < layout_pool_count(layout); i++) {
        if (strcmp(field_text(layout_pool(layout, i), "zone"), zone) == 0)
            return true;
    }
    return false;
}

/* A write that a zone misses is noted for its earlier owners in that zone too. */
static void mark_earlier_owners(struct draft *draft, const char *zone)
{
    const json_t *handovers = json_object_get(draft->state, "handovers");
    for (size_t i = 0; i < json_array_size(handovers); i++) {
        const json_t *layout = json_object_get(json_array_get(handovers, i), "layout");
        const json_t *members = json_object_get(json_array_get(handovers, i), "members");
        for (size_t j = 0; j < json_array_size(members); j++) {
            const json_t *member = json_array_get(members, j);
            const char *then = field_text(
                layout_pool(layout, (size_t)json_integer_value(json_array_get(member, 0))), "zone");
            if (strcmp(then, zone) == 0 || !has_zone(layout_of(draft), then))
                field_set_flag(
                    document_server(draft->state, json_string_value(json_array_get(member, 2))),
                    "owed", true);
        }
    }
}

static void mark_debts(struct draft *draft)
{
    const json_t *layout = layout_of(draft);
    json_t *server;
    SERVERS_EACH (draft->state, address, server) {
        if (is_out(server) || field_flag(server, "behind"))
            field_set_flag(server, "owed", true);
    }
    for (size_t pool = 0; pool < layout_pool_count(layout); pool++) {
        const char *zone = field_text(layout_pool(layout, pool), "zone");
        int64_t spare = field_number(layout_pool(layout, pool), "stand_in_pool");
        if (!has_unread_server(draft, pool))
            continue;
        if (*zone)
            mark_earlier_owners(draft, zone);
        LAYOUT_EACH (layout, (size_t)spare, address)
            field_set_number(document_server(draft->state, address), "guests", GUESTS_PRESENT);
    }
}

void draft_conclude(struct draft *draft)
{
    if (!draft->is_proposal)
        return;
    int64_t epoch = field_number(draft->state, "epoch") + 1;
    field_set_number(draft->state, "epoch", epoch);
    if (draft->moves_keys)
        field_set_number(draft->state, "moved", epoch);
    mark_debts(draft);
}

void draft_commit(struct draft *draft)
{
    field_set_number(draft->state, "agreed", field_number(draft->state, "epoch"));
    field_set_number(draft->state, "base", field_number(draft->state, "moved"));
    json_object_del(draft->state, "earlier_witnesses");
    json_t *server;
    SERVERS_EACH (draft->state, address, server) {
        field_set_flag(server, "owed", false);
        field_set_number(server, "guests", MAX(field_number(server, "guests") - 1, 0));
    }
    mark_debts(draft);
}

/* Purges */

static enum purge_scope scope_of(const json_t *server)
{
    return purge_scope_named(field_text(json_object_get(server, "purge"), "scope"));
}

static enum purge_scope scope_of_debts(const json_t *server)
{
    if (field_flag(server, "owed"))
        return PURGE_ALL;
    return state_server_has_debts(server) ? PURGE_GUESTS : PURGE_NONE;
}

void draft_order_purge(struct draft *draft, const char *address, enum purge_scope scope)
{
    json_t *server = document_server(draft->state, address);
    if (!server || scope == PURGE_NONE)
        return;
    /* Each order has a marker of its own, so it takes in the one that it replaces. */
    if (scope_of(server) > PURGE_GUESTS)
        scope = PURGE_ALL;
    json_t *order = field_object(server, "purge");
    field_set_number(order, "number", MAX(field_number(order, "number") + 1, clock_unix()));
    field_set_number(order, "epoch", field_number(draft->state, "epoch") + 1);
    field_set_text(order, "scope", purge_scope_name(scope));
    draft->is_proposal = true;
    if (scope != PURGE_GUESTS && !field_flag(server, "lacks_keys") &&
        draft_is_replicated(draft, address)) {
        field_set_flag(server, "lacks_keys", true);
        move_keys(draft);
    }
}

void draft_order_purge_of_debts(struct draft *draft, const char *address)
{
    draft_order_purge(draft, address, scope_of_debts(document_server(draft->state, address)));
}

bool draft_forgives(const struct draft *draft, const char *address)
{
    const json_t *server = document_server(draft->state, address);
    return field_number(json_object_get(server, "purge"), "epoch") >
               field_number(draft->state, "agreed") &&
           scope_of(server) != PURGE_JOINED && scope_of(server) >= scope_of_debts(server);
}

/* Health */

bool draft_is_replicated(const struct draft *draft, const char *address)
{
    const json_t *layout = layout_of(draft);
    bool is_listed = false;
    for (size_t pool = 0; pool < layout_pool_count(layout); pool++) {
        const char *name = field_text(layout_pool(layout, pool), "name");
        bool has_other = strcmp(field_text(layout_pool(layout, pool - 1), "name"), name) == 0 ||
                         strcmp(field_text(layout_pool(layout, pool + 1), "name"), name) == 0;
        LAYOUT_EACH (layout, pool, listed) {
            if (strcmp(listed, address) == 0 && !has_other)
                return false;
            is_listed |= strcmp(listed, address) == 0;
        }
    }
    return is_listed;
}

/* A member that has not applied the state has not probed its servers either. */
static bool is_reached_by_most(const struct ballot *ballot, const char *address)
{
    return 2 * (ballot_count(ballot, address, "down") + ballot->behind) < ballot->voters;
}

void draft_advise(struct draft *draft, const struct ballot *ballot)
{
    size_t doubts_size = 0;
    json_t *server;
    SERVERS_EACH (draft->state, address, server) {
        size_t suspects =
            ballot_count(ballot, address, "failing") + ballot_count(ballot, address, "down");
        json_t *doubts = is_out(server) ? NULL : ballot_doubts(ballot, address);
        field_set_number(server, "suspects",
                         is_out(server) ? 0 : (int64_t)MIN(suspects, SUSPECTS_MAX));
        bool is_returning = is_out(server) && is_reached_by_most(ballot, address);
        if ((ballot->behind == 0 || !is_out(server)) &&
            is_returning != (field_number(server, "returning") != 0))
            field_set_number(server, "returning", is_returning ? clock_unix() : 0);
        doubts_size += doubts ? json_dumpb(doubts, NULL, 0, JSON_COMPACT) : 0;
        if (doubts && doubts_size <= DOUBTS_SIZE_MAX)
            json_object_set(server, "doubts", doubts);
        else
            json_object_del(server, "doubts");
    }
}

void draft_put_out(struct draft *draft, const struct ballot *ballot, const json_t *own)
{
    json_t *server;
    SERVERS_EACH (draft->state, address, server) {
        size_t votes = ballot_count(ballot, address, "down");
        /* One member never decides against another. */
        bool breaks_tie = votes > 1 && json_object_get(document_server(own, address), "down");
        if (is_out(server) || 2 * votes + breaks_tie <= ballot->voters)
            continue;
        field_set_text(server, "out", ballot_reason(ballot, address));
        field_set_flag(server, "behind", false);
        move_keys(draft);
    }
}

static void restore_health(struct draft *draft, const struct ballot *ballot, const char *address,
                           json_t *server, bool is_replicated)
{
    bool is_paid = ballot_count(ballot, address, "lags") == 0;
    int64_t since = field_number(server, "returning");
    bool is_reached = ballot_count(ballot, address, "down") == 0 ||
                      (since != 0 && llabs(clock_unix() - since) > RETURN_PATIENCE);
    if (is_out(server) && is_reached_by_most(ballot, address) && is_reached &&
        (is_paid || is_replicated)) {
        json_object_del(server, "out");
        field_set_flag(server, "behind", is_replicated);
        move_keys(draft);
    } else if (field_flag(server, "behind") && is_paid) {
        field_set_flag(server, "behind", false);
        move_keys(draft);
    }
}

void draft_restore_servers(struct draft *draft, const struct ballot *ballot,
                           const struct snapshot *snapshot, const struct roster *roster)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *own = snapshot->endpoints[i].server;
        json_t *server = own ? document_server(draft->state, own->name) : NULL;
        if (!server)
            continue;
        bool is_replicated = snapshot->endpoints[i].is_replicated;
        bool lacked_keys = field_flag(server, "lacks_keys");
        if (!is_out(server) && scope_of(server) == PURGE_NONE &&
            lacked_keys != (is_replicated && roster_lacks_keys(roster, (int)i, lacked_keys))) {
            field_set_flag(server, "lacks_keys", !lacked_keys);
            move_keys(draft);
        }
        if (is_out(server) || field_flag(server, "behind"))
            restore_health(draft, ballot, own->name, server,
                           is_replicated && draft_is_replicated(draft, own->name));
        if (scope_of(server) != PURGE_NONE && !own->has_joined &&
            !journal_summarise(own->journal).needs_purge) {
            json_object_del(server, "purge");
            draft->is_proposal = true;
        }
        draft->is_proposal |= field_number(server, "guests") == GUESTS_FORMER &&
                              ballot_count(ballot, own->name, "lags") == 0;
    }
}
