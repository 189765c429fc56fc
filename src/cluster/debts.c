#include "cluster/debts.h"

#include "background/health.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "copies/invalidation.h"
#include "state/saved_value.h"

/* A replay that has caught up within this time will not keep a commit waiting. */
#define LAG (300 * MILLISECOND)
#define DOUBTS_MAX 256
#define DOUBTED_SERVERS_MAX 4
/* As long as a backend waits for a server that answers probes. */
#define DOUBT_PATIENCE (30 * SECOND)

void debts_count(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (server)
            server->share.owed_since =
                journal_summarise(server->journal).stale > 0 ? clock_now() : 0;
    }
}

void debts_note_change(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        if (snapshot->endpoints[i].server)
            snapshot->endpoints[i].server->share.settled_at = clock_now();
    }
}

/* A journal that has overflowed with nothing but failed writes is not worth every member's keys. */
static enum purge_scope find_need(const struct server *server,
                                  const struct journal_summary *journal, const json_t *entry)
{
    if (server->wants_purge)
        return PURGE_ALL;
    if (journal->folds == server->share.folds || !journal->needs_purge ||
        !state_server_has_debts(entry))
        return PURGE_NONE;
    return field_flag(entry, "owed") ? PURGE_ALL : PURGE_GUESTS;
}

bool debts_attend(const struct snapshot *snapshot, const json_t *state, struct health *health)
{
    bool has_work = false;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (!server)
            continue;
        struct server_share *share = &server->share;
        struct journal_summary journal = journal_summarise(server->journal);
        if (find_need(server, &journal, document_server(state, server->name)) == PURGE_NONE) {
            share->folds = journal.folds;
            if (share->order == 0 && journal.needs_purge)
                invalidation_server_is_clean(server, journal.ticket);
        }
        bool needs_marker = share->order != 0 && !share->is_marked && !server->is_down &&
                            (journal.needs_purge || server->has_joined) && !server->is_pending;
        bool is_busy = journal.stale > 0 || journal.needs_purge || server_share_owes(share);
        if (is_busy || needs_marker)
            health_attend(health, (int)i, needs_marker);
        has_work |= (journal.stale > 0 && !server->is_down) || server->is_failing;
    }
    return has_work;
}

static void add_key(void *keys, struct slice key)
{
    json_array_append_new(keys, saved_bytes(key));
}

static void report_doubts(json_t *report, struct server *server,
                          const struct journal_summary *journal)
{
    json_t *keys = must(json_array());
    bool has_any =
        journal->doubts > 0 && journal_each_doubt(server->journal, DOUBTS_MAX, add_key, keys) > 0;
    if (!has_any)
        server->share.doubts_since = 0;
    else if (server->share.doubts_since == 0)
        server->share.doubts_since = clock_now();
    if (has_any && clock_now() - server->share.doubts_since < DOUBT_PATIENCE)
        json_object_set(report, "doubts", keys);
    json_decref(keys);
}

static void report_server(json_t *report, struct server *server, const json_t *entry,
                          bool is_leaving)
{
    const struct server_share *share = &server->share;
    struct journal_summary journal = journal_summarise(server->journal);
    enum purge_scope need = find_need(server, &journal, entry);
    if (is_leaving && need == PURGE_NONE && journal.has_folded_guests)
        need = PURGE_GUESTS;
    field_set_text(report, "purge", need == PURGE_NONE ? NULL : purge_scope_name(need));
    field_set_text(report, "down", server->is_down ? server->problem : NULL);
    field_set_flag(report, "failing", server->is_failing && !server->is_down && !server->is_out);
    field_set_flag(report, "owes", server_share_owes(share) && state_server_has_debts(entry));
    /* What a server still lacks when it is about to be read again is deleted, and not copied. */
    bool is_yet_to_copy = field_flag(entry, "behind") && share->paid_at < share->settled_at;
    field_set_flag(report, "lags",
                   journal.stale > 0 && (is_yet_to_copy || clock_now() - share->paid_at > LAG));
    /* A return is committed only after this member has reported with the server in. */
    if (!server->is_out)
        report_doubts(report, server, &journal);
    else
        server->share.doubts_since = 0;
}

void debts_report(json_t *record, const struct snapshot *snapshot, const json_t *state,
                  bool is_leaving)
{
    json_t *report = must(json_object());
    size_t doubted = 0;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (server)
            report_server(report, server, document_server(state, server->name), is_leaving);
        if (json_object_get(report, "doubts") && ++doubted > DOUBTED_SERVERS_MAX)
            json_object_del(report, "doubts");
        if (json_object_size(report) == 0)
            continue;
        json_object_set_new(field_object(record, "servers"), server->name, report);
        report = must(json_object());
    }
    json_decref(report);
}
