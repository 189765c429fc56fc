/* Decides which copies of keys are stale. Others tell it what has happened, and it alone writes the
 * servers' journals. Any thread, except where it says otherwise. */
#pragma once

#include "backend/call.h"
#include "route/destination.h"
#include "server/server.h"

/* One key */

/* A call has had no reply in time. Backends are given this as `on_unanswered`. */
void invalidation_call_ended(struct server *server, const struct call *call, enum call_end end);
/* A write is about to be sent. The readable servers have been checked for a copy. */
void invalidation_write_begins(const struct snapshot *snapshot,
                               const struct destination *destination, struct slice key);
/* A set or a delete has failed, or goes ahead without that check. No copy may be used again. */
void invalidation_key_is_unknown(const struct snapshot *snapshot,
                                 const struct destination *destination, struct slice key);
/* Another zone has taken a write that this destination's has not. */
void invalidation_zone_missed_write(const struct snapshot *snapshot,
                                    const struct destination *destination, struct slice key);
/* The copy on this server had to go, and may still be there. */
void invalidation_copy_is_left(struct server *server, struct slice key, unsigned pool);
/* A client of `listener` has written the key on this stand-in. */
void invalidation_guest_written(struct server *server, struct slice key, unsigned pool,
                                int listener);
/* A stale key is about to be deleted and then used. Returns false if it has just become clean. */
bool invalidation_delete_begins(struct server *server, struct slice key);
/* That delete has been answered. `ticket` is of the check that found the key stale. */
void invalidation_delete_ended(struct server *server, struct slice key, journal_ticket ticket,
                               bool is_in_use);

/* One server. Each `ticket` is from before the event. */

void invalidation_flush_missed(struct server *server);
void invalidation_flush_ended(struct server *server, journal_ticket ticket, int32_t delay);
/* Any of its items may be stale. `cause` is a static text for the log. */
void invalidation_server_is_unknown(struct server *server, const char *cause);
/* It has joined with items. `cutoff` is the CAS number of its marker, or 0. */
void invalidation_server_joined(struct server *server, uint64_t cutoff);
/* It has been purged, or has been seen empty. */
void invalidation_server_is_clean(struct server *server, journal_ticket ticket);
/* An item that was stored on it got this CAS number. */
void invalidation_cutoff_found(struct server *server, journal_ticket ticket, uint64_t cas);
/* Another process has its address, and counts CAS numbers afresh. */
void invalidation_process_replaced(struct server *server);
/* `alias` is another address of the same memcached. The control thread only. */
void invalidation_alias_found(struct server *server, const struct server *alias);

/* A server of a saved state. The control thread only. */

/* It is new, and gets its journal's image, then its keys, and then the third call. */
void invalidation_server_is_remembered(struct server *server, const struct journal_image *image,
                                       const char *cause);
void invalidation_key_is_remembered(struct server *server, const struct journal_key *key);
void invalidation_memory_is_whole(struct server *server);
/* `server` has the address of `earlier`, but not its pools. */
void invalidation_server_inherits(struct server *server, const struct server *earlier);
/* It may have old copies of keys that it does not own. */
void invalidation_server_has_strays(struct server *server);
/* Another process has the address, so what the state said of its keys is void. */
void invalidation_server_changed_hands(struct server *server);
/* It has answered for long enough to have run the writes that were in doubt. */
void invalidation_doubts_have_passed(struct server *server);

/* A server of a cluster. The control thread only. */

/* The cluster's state orders a purge that this member has not applied yet. */
void invalidation_purge_ordered(struct server *server, enum purge_scope scope);
/* Other members have writes in doubt. Each call of the first replaces the keys of the second. */
void invalidation_doubts_shared(struct server *server);
void invalidation_doubt_shared(struct server *server, struct slice key);
/* Another member's guests have been added with invalidation_guest_written, perhaps too late. */
void invalidation_guests_inherited(const struct snapshot *snapshot, int endpoint);

/* All servers. The control thread only. */

/* Before the snapshot is installed, and once it has settled. `previous` may be NULL. */
void invalidation_change_begins(const struct snapshot *snapshot, const struct snapshot *previous);
void invalidation_change_ended(const struct snapshot *snapshot, const struct snapshot *previous);
