/* The keys whose copy on one server may be old. Such a key is deleted there before any other use.
 *
 * Keys are kept exactly until the journals pass their budget. A journal then folds into a bitmap of
 * hashes, which also matches some innocent keys, and stays until the server has been purged. Any
 * thread. journal_write.h has the functions that change it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"
#include "server/bitmap.h"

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

/* The journal keeps `*roles` set to the roles in which it has a key that is not clean. A request in
 * another role can then pass the journal by with no lock. */
struct journal *journal_new(struct journal_budget *budget, _Atomic unsigned *roles);
void journal_free(struct journal *journal);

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

struct journal_summary {
    size_t stale; /* keys that wait for their delete, doubtful ones included */
    size_t guests;
    size_t doubts; /* writes that have timed out and may yet run */
    bool is_empty;
    bool needs_purge;
    bool has_suspects; /* that purge is of its own keys, and not only of guests */
    bool has_folded_guests;
    bool has_guests; /* or has had, since it was last empty */
    uint64_t cutoff; /* or 0 */
    uint64_t folds;  /* how often a purge has become needed for more keys */
    journal_ticket ticket;
};

struct journal_summary journal_summarise(struct journal *journal);

/* What the next process needs of a journal: this, and each of its keys. */
struct journal_image {
    struct bitmap stale;
    struct bitmap guests;
    struct bitmap former_guests;
    uint64_t cutoff;
    uint64_t pools;
};

enum journal_key_kind {
    JOURNAL_KEY_STALE,
    JOURNAL_KEY_DOUBTFUL,
    JOURNAL_KEY_FORMER_GUEST,
    JOURNAL_KEY_GUEST,
    JOURNAL_KEY_CLEAN,
};

struct journal_key {
    struct slice key;
    enum journal_key_kind kind;
    int listener; /* of a guest */
};

/* These two are for when no other thread runs. The image borrows the journal's bitmaps. A key that
 * became stale after `stopped` is shown as doubtful, since its connection was closed under a write.
 */
struct journal_image journal_image(const struct journal *journal);
void journal_each_key(const struct journal *journal, journal_ticket stopped,
                      void (*visit)(void *context, const struct journal_key *key), void *context);

/* Shows up to `limit` stale keys, those least recently shown first, and returns how many. With
 * `with_doubts`, those of journal_each_doubt follow, until each has been deleted once: that removes
 * the old value, though the late write may still come. The journal is locked meanwhile. */
size_t journal_each_stale(struct journal *journal, size_t limit, bool with_doubts,
                          void (*visit)(void *context, struct slice key), void *context);
/* The same for the keys that this proxy's own writes have put in doubt. */
size_t journal_each_doubt(struct journal *journal, size_t limit,
                          void (*visit)(void *context, struct slice key), void *context);
/* The same for guests, while no client is served. */
size_t journal_each_guest(struct journal *journal, size_t limit,
                          void (*visit)(void *context, const struct journal_key *key),
                          void *context);
