/* Changes a journal. Only copies/invalidation.c uses these. Any thread. */
#pragma once

#include "server/journal.h"

/* The key was changed elsewhere, or a write of it here failed. */
void journal_mark(struct journal *journal, struct slice key, unsigned pool);
/* The same for every key. */
void journal_mark_all(struct journal *journal);
/* The same for every item whose CAS number is below `cutoff`. */
void journal_mark_older(struct journal *journal, uint64_t cutoff);
/* The same for whatever `from` lists, guests included, but for what a copy that returned `since`
 * has brought already. `cas_shift` turns its CAS numbers into ours. The control thread only. */
journal_ticket journal_copy(struct journal *journal, struct journal *from, journal_ticket since,
                            uint64_t cas_shift);
/* A write of the key has timed out and may yet run. One journal_end_doubt must follow, once it no
 * longer can. */
void journal_begin_doubt(struct journal *journal, struct slice key, unsigned pool);
void journal_end_doubt(struct journal *journal, struct slice key);
/* A client of `listener` wrote the key here, on a stand-in. */
void journal_add_guest(struct journal *journal, struct slice key, unsigned pool, int listener);
/* A stale key is about to be deleted. It stays stale until then even if a purge ends meanwhile, so
 * that no write overtakes the delete. Returns false if one has just ended. */
bool journal_note_deleting(struct journal *journal, struct slice key);
/* A delete that was sent after the check which gave `ticket` has been answered. `is_in_use` says
 * that the key is worth the memory to tell it from the bitmap. */
void journal_note_deleted(struct journal *journal, struct slice key, journal_ticket ticket,
                          bool is_in_use);

enum journal_guest {
    JOURNAL_GUEST_STAYS,
    JOURNAL_GUEST_IS_AT_HOME, /* the server has become its owner */
    JOURNAL_GUEST_HAS_LEFT,   /* its copy here is stale */
};

/* Must run after each change of snapshot, and before the next. */
void journal_judge_guests(struct journal *journal,
                          enum journal_guest (*judge)(void *context, struct slice key,
                                                      int listener),
                          void *context);
/* Some guests may have left. Those that have been folded cannot be judged, so all of them have. */
void journal_evict_folded_guests(struct journal *journal);
/* Keys are about to change owners, so a guest that has left may become the server's own. */
void journal_forget_owners(struct journal *journal);
/* Keys may have changed pools, so the bitmap now holds for all of them. */
void journal_forget_pools(struct journal *journal);
/* An item that was stored after `ticket` got this CAS number, as clients see it. Until the next
 * fold, an item with a higher one is newer than anything that the bitmap stands for, so a fresh
 * value is safe however long a purge takes. 0 withdraws the number. */
void journal_set_cutoff(struct journal *journal, journal_ticket ticket, uint64_t cutoff);
/* Every key that the bitmap matched at `ticket` is gone from the server. */
void journal_note_purged(struct journal *journal, journal_ticket ticket);

/* Every key there that is not its own may be stale. */
void journal_mark_strays(struct journal *journal);
/* These two fill a new journal with what another process has saved. The first takes the bitmaps. */
void journal_restore(struct journal *journal, const struct journal_image *image);
void journal_restore_key(struct journal *journal, const struct journal_key *key);
/* The writes that that process left in doubt can no longer run. */
void journal_end_restored_doubts(struct journal *journal);
/* Another member has a write of the key in doubt. The second function ends all such doubts. */
void journal_share_doubt(struct journal *journal, struct slice key);
void journal_end_shared_doubts(struct journal *journal);
/* Nothing that was recorded up to `ticket` is of any concern. */
void journal_forget(struct journal *journal, journal_ticket ticket);
