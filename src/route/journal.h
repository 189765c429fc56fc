/* The keys whose copy on one server may be old. Such a key is deleted there before any other use.
 *
 * Keys are kept exactly until the journals pass their budget. A journal then folds into a bitmap of
 * hashes, which also matches some innocent keys, and stays until the server has been purged. Any
 * thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"

struct journal;

/* A moment in a journal's life. */
typedef uint64_t journal_ticket;

/* A set of pools, in which the pools after the 64th share bits with earlier ones. */
#define JOURNAL_POOL(index) (UINT64_C(1) << ((unsigned)(index) % 64))
#define JOURNAL_EVERY_POOL UINT64_MAX
/* No bitmap holds for it, so only the keys that are kept exactly are found. */
#define JOURNAL_NO_POOL 0

/* What all journals share. Starts zeroed. */
struct journal_budget {
    _Atomic size_t limit;
    _Atomic size_t used;
    _Atomic size_t users; /* journals that have keys */
};

/* What a key is to the server. */
enum journal_role {
    JOURNAL_AS_OWN = 1,   /* by the present placement or an earlier one */
    JOURNAL_AS_GUEST = 2, /* the server stands in for its owner, or may */
};

/* `*roles` is kept to those in which some key is not clean, so that any other request can pass the
 * journal by with no lock. */
struct journal *journal_new(struct journal_budget *budget, _Atomic unsigned *roles);
void journal_free(struct journal *journal);

/* Recording */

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
/* The same for writes whose keys there was no memory to keep: every key is in doubt. */
void journal_begin_doubt_all(struct journal *journal);
void journal_end_doubt_all(struct journal *journal);
/* A client of `listener` wrote the key here, on a stand-in. */
void journal_add_guest(struct journal *journal, struct slice key, unsigned pool, int listener);

/* Consulting */

enum journal_verdict {
    JOURNAL_CLEAN,
    JOURNAL_STALE,        /* delete it first */
    JOURNAL_STALE_IF_OLD, /* the same, if its CAS number is below the cutoff */
    JOURNAL_DOUBTFUL,     /* a delete would not help yet */
};

struct journal_finding {
    journal_ticket ticket;
    uint64_t cutoff; /* 0 unless the verdict is JOURNAL_STALE_IF_OLD */
};

/* `pools` are those to which the key may belong. `finding` may be NULL. */
enum journal_verdict journal_check(struct journal *journal, struct slice key,
                                   enum journal_role role, uint64_t pools,
                                   struct journal_finding *finding);
/* A stale key is about to be deleted. It stays stale until then even if a purge ends meanwhile, so
 * that no write overtakes the delete. Returns false if one has just ended. */
bool journal_note_deleting(struct journal *journal, struct slice key);
/* A delete that was sent after the check which gave `ticket` has been answered. `is_in_use` says
 * that the key is worth the memory to tell it from the bitmap. */
void journal_note_deleted(struct journal *journal, struct slice key, journal_ticket ticket,
                          bool is_in_use);

/* Upkeep */

struct journal_summary {
    size_t stale; /* keys that wait for their delete, doubtful ones included */
    size_t guests;
    size_t doubts; /* writes that have timed out and may yet run */
    bool is_empty;
    bool needs_purge;
    uint64_t cutoff; /* or 0 */
    journal_ticket ticket;
};

struct journal_summary journal_summarise(struct journal *journal);

/* Shows up to `limit` stale keys, those least recently shown first, and returns how many. The
 * journal is locked meanwhile. */
size_t journal_each_stale(struct journal *journal, size_t limit,
                          void (*visit)(void *context, struct slice key), void *context);

enum journal_guest {
    JOURNAL_GUEST_STAYS,
    JOURNAL_GUEST_IS_AT_HOME, /* the server has become its owner */
    JOURNAL_GUEST_HAS_LEFT,   /* its copy here is stale */
};

/* Must run after each change of routing, and before the next. */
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
