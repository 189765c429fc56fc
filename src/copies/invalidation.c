#include "copies/invalidation.h"

#include <sys/param.h>

#include "base/log.h"
#include "config/config.h"
#include "server/journal_write.h"
#include "server/server.h"

/* One key */

void invalidation_call_ended(struct server *server, const struct call *call, enum call_end end)
{
    if (!effect_is_write(call->effect))
        return;
    if (end == CALL_MAY_RUN)
        journal_begin_doubt(server->journal, call->key, call->pool);
    else if (end == CALL_IS_OVER)
        journal_end_doubt(server->journal, call->key);
    /* A client that could not replace or remove a value must not see it again. */
    else if (end == CALL_FAILED || call->effect == EFFECT_OVERWRITE)
        journal_mark(server->journal, call->key, call->pool);
}

static void mark(const struct snapshot *snapshot, int endpoint, struct slice key, unsigned pool)
{
    journal_mark(snapshot->endpoints[endpoint].server->journal, key, pool);
}

void invalidation_write_begins(const struct snapshot *snapshot,
                               const struct destination *destination, struct slice key)
{
    for (unsigned i = 0; i < destination->other_count; i++) {
        const struct other *other = &destination->others[i];
        /* In a cluster, the write itself deletes the copy on a server that is in. */
        if (snapshot->is_shared ? snapshot->endpoints[other->endpoint].is_out : !other->is_readable)
            mark(snapshot, other->endpoint, key, destination->pool);
    }
}

void invalidation_key_is_unknown(const struct snapshot *snapshot,
                                 const struct destination *destination, struct slice key)
{
    for (unsigned i = 0; i < destination->other_count; i++)
        mark(snapshot, destination->others[i].endpoint, key, destination->pool);
    if (destination->home != SERVER_MAP_NO_ENDPOINT)
        mark(snapshot, destination->home, key, destination->pool);
}

void invalidation_zone_missed_write(const struct snapshot *snapshot,
                                    const struct destination *destination, struct slice key)
{
    invalidation_key_is_unknown(snapshot, destination, key);
    int home = destination->home != SERVER_MAP_NO_ENDPOINT ? destination->home : destination->owner;
    if (home != SERVER_MAP_NO_ENDPOINT)
        snapshot->endpoints[home].server->missed_writes++;
}

void invalidation_copy_is_left(struct server *server, struct slice key, unsigned pool)
{
    journal_mark(server->journal, key, pool);
}

void invalidation_guest_written(struct server *server, struct slice key, unsigned pool,
                                int listener)
{
    journal_add_guest(server->journal, key, pool, listener);
}

bool invalidation_delete_begins(struct server *server, struct slice key)
{
    return journal_note_deleting(server->journal, key);
}

void invalidation_delete_ended(struct server *server, struct slice key, journal_ticket ticket,
                               bool is_in_use)
{
    journal_note_deleted(server->journal, key, ticket, is_in_use);
}

/* One server */

void invalidation_server_is_unknown(struct server *server, const char *cause)
{
    server->purge_cause = cause;
    server->wants_purge = true;
    journal_mark_all(server->journal);
}

void invalidation_flush_missed(struct server *server)
{
    invalidation_server_is_unknown(server, "it missed a flush_all");
    server->owes_flush = true;
}

void invalidation_flush_ended(struct server *server, journal_ticket ticket, int32_t delay)
{
    server->flush_due = delay > 0 ? effect_expiry(delay) : 0;
    if (delay <= 0 && (server->abilities & IS_CACHE))
        journal_note_purged(server->journal, ticket);
}

void invalidation_server_joined(struct server *server, uint64_t cutoff)
{
    LOG_LIMITED(LOG_INFO, "server %s may hold items from before it joined; they are not served",
                server->name);
    server->purge_cause = "it joined with items";
    journal_mark_older(server->journal, cutoff);
}

void invalidation_server_is_clean(struct server *server, journal_ticket ticket)
{
    journal_note_purged(server->journal, ticket);
}

void invalidation_cutoff_found(struct server *server, journal_ticket ticket, uint64_t cas)
{
    journal_set_cutoff(server->journal, ticket, cas);
}

void invalidation_process_replaced(struct server *server)
{
    journal_set_cutoff(server->journal, 0, 0);
    /* Before any worker uses the new process. */
    if (server->standing == STANDING_COMPLETE)
        server->standing = STANDING_INCOMPLETE;
}

static void inherit(struct server *server, const struct server *alias)
{
    journal_ticket since = server->heir_of == alias ? server->inherited_until : 0;
    server->heir_of = alias;
    server->inherited_until = journal_copy(server->journal, alias->journal, since,
                                           server->cas_offset - alias->cas_offset);
}

void invalidation_alias_found(struct server *server, const struct server *alias)
{
    server->flush_due = MAX(server->flush_due, alias->flush_due);
    server->owes_flush |= alias->owes_flush;
    inherit(server, alias);
}

/* A server of a saved state */

void invalidation_server_is_remembered(struct server *server, const struct journal_image *image,
                                       const char *cause)
{
    journal_restore(server->journal, image);
    if (!bitmap_is_empty(&image->stale) || !bitmap_is_empty(&image->former_guests) ||
        !bitmap_is_empty(&image->guests))
        server->purge_cause = cause;
}

void invalidation_key_is_remembered(struct server *server, const struct journal_key *key)
{
    journal_restore_key(server->journal, key);
    server->has_remembered_doubts |= key->kind == JOURNAL_KEY_DOUBTFUL;
    server->missed_writes += key->kind == JOURNAL_KEY_STALE || key->kind == JOURNAL_KEY_DOUBTFUL;
}

void invalidation_memory_is_whole(struct server *server)
{
    server->remembered = MAX(journal_summarise(server->journal).ticket, 1);
}

void invalidation_server_has_strays(struct server *server)
{
    server->purge_cause = "a handover from it was not finished; its own keys are kept";
    journal_mark_strays(server->journal);
}

void invalidation_server_inherits(struct server *server, const struct server *earlier)
{
    journal_copy(server->journal, earlier->journal, 0, 0);
    if (!journal_summarise(server->journal).is_empty)
        journal_forget_pools(server->journal);
    server->identity = earlier->identity;
    server->is_long_remembered = true;
    server->purge_cause = earlier->purge_cause;
    server->missed_writes = earlier->missed_writes;
    invalidation_memory_is_whole(server);
}

void invalidation_server_changed_hands(struct server *server)
{
    journal_forget(server->journal, server->remembered);
    server->owes_flush = server->has_joined = false;
}

void invalidation_doubts_have_passed(struct server *server)
{
    journal_end_restored_doubts(server->journal);
    server->has_remembered_doubts = false;
}

/* A server of a cluster */

void invalidation_purge_ordered(struct server *server, enum purge_scope scope)
{
    server->has_joined = scope == PURGE_JOINED;
    if (scope == PURGE_GUESTS)
        journal_mark_strays(server->journal);
    else if (scope == PURGE_ALL)
        journal_mark_older(server->journal, 0);
    server->purge_cause = "the cluster has ordered it";
}

void invalidation_doubts_shared(struct server *server)
{
    journal_end_shared_doubts(server->journal);
}

void invalidation_doubt_shared(struct server *server, struct slice key)
{
    journal_share_doubt(server->journal, key);
}

/* All servers */

/* Journals know pools by their numbers. */
static bool pools_are_alike(const struct server_map *a, const struct server_map *b)
{
    for (size_t i = 0; i < a->config->pool_count && i < b->config->pool_count; i++) {
        if (strcmp(a->config->pools[i].title, b->config->pools[i].title) != 0)
            return false;
    }
    return server_map_routes_alike(a, b);
}

static bool owners_are_alike(const struct server_map *before, const struct server_map *after)
{
    struct handover handover;
    handover_init(&handover, before, after, 0);
    bool are_alike = handover_is_empty(&handover);
    handover_fini(&handover);
    return are_alike;
}

static size_t count_readable(const struct snapshot *snapshot)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        for (size_t pool = 0; pool < snapshot->config->pool_count; pool++)
            count += handover_phase_is_readable(snapshot->handovers[i].phases[pool]);
    }
    return count;
}

/* The routing kept old copies and former guests from being read. After a change, it may be that
 * only a journal does, which a kill would lose. */
static void suspect_old_copies(const struct snapshot *snapshot, const struct snapshot *previous)
{
    if (count_readable(snapshot) <= count_readable(previous) &&
        owners_are_alike(&previous->map, &snapshot->map))
        return;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (server && journal_summarise(server->journal).stale > 0)
            server->is_suspect = true;
    }
}

void invalidation_change_begins(const struct snapshot *snapshot, const struct snapshot *previous)
{
    if (!previous)
        return;
    bool owners_change = !owners_are_alike(&previous->map, &snapshot->map);
    bool pools_change = !pools_are_alike(&previous->map, &snapshot->map);
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        if (server && owners_change)
            journal_forget_owners(server->journal);
        if (server && pools_change)
            journal_forget_pools(server->journal);
    }
    suspect_old_copies(snapshot, previous);
}

static bool guests_may_have_left(const struct snapshot *snapshot, const struct snapshot *previous)
{
    for (size_t i = 0; i < previous->endpoint_count; i++) {
        if (previous->endpoints[i].is_out != snapshot->endpoints[i].is_out)
            return true;
    }
    /* A cluster's handovers have no rollout, so their phases give no key another home. */
    return (snapshot->handover_count > 0 && !snapshot->is_shared) ||
           snapshot->config != previous->config ||
           !owners_are_alike(&previous->map, &snapshot->map);
}

struct stand_in {
    const struct snapshot *snapshot;
    int endpoint;
};

static enum journal_guest judge_guest(void *context, struct slice key, int listener)
{
    const struct stand_in *stand_in = context;
    int pool = server_map_listener_pool(&stand_in->snapshot->map, listener);
    if (pool == SERVER_MAP_POOL_GONE)
        return JOURNAL_GUEST_HAS_LEFT;
    struct destination destination;
    destination_find(&destination, stand_in->snapshot, listener, pool, key);
    if (destination.home != stand_in->endpoint)
        return JOURNAL_GUEST_HAS_LEFT;
    return destination.is_guest ? JOURNAL_GUEST_STAYS : JOURNAL_GUEST_IS_AT_HOME;
}

void invalidation_guests_inherited(const struct snapshot *snapshot, int endpoint)
{
    journal_judge_guests(snapshot->endpoints[endpoint].server->journal, judge_guest,
                         &(struct stand_in){snapshot, endpoint});
}

/* The journal of an address that is no longer used may have gained keys until now. */
static void bequeath(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *alias = snapshot->endpoints[i].server;
        if (alias && alias->cache == server->cache)
            inherit(alias, server);
        if (alias && alias->heir_of == server)
            alias->heir_of = NULL;
    }
}

void invalidation_change_ended(const struct snapshot *snapshot, const struct snapshot *previous)
{
    if (!previous)
        return;
    bool pools_have_changed = !pools_are_alike(&previous->map, &snapshot->map);
    bool evicts_guests = guests_may_have_left(snapshot, previous);
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        if (!server && i < previous->endpoint_count && previous->endpoints[i].server)
            bequeath(snapshot, previous->endpoints[i].server);
        if (!server)
            continue;
        if (pools_have_changed)
            journal_forget_pools(server->journal);
        journal_judge_guests(server->journal, judge_guest, &(struct stand_in){snapshot, (int)i});
        /* This comes last, since guests that have yet to be judged may be folded at any time. */
        if (evicts_guests)
            journal_evict_folded_guests(server->journal);
    }
    suspect_old_copies(snapshot, previous);
}
