#include "route/journal.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/list.h"

#define BUCKETS_LEAST 64
/* With two bits a key, 200,000 keys match 1% of all others, and a million 14%. */
#define BITMAP_BITS (UINT32_C(1) << 22)
/* Others get the lock after this many guests. */
#define GUESTS_AT_ONCE 1024

enum state {
    STATE_STALE,
    STATE_GUEST,
    STATE_CLEAN, /* whatever the bitmap says */
    STATE_COUNT,
};

struct entry {
    struct entry *next;
    struct list link;       /* among those of its state, unless it has doubts */
    journal_ticket changed; /* or 0 while it only stands for a match of the bitmap */
    uint32_t hash;
    uint32_t doubts;
    int listener;
    uint8_t state;
    uint8_t size;
    char key[];
};

struct journal {
    pthread_mutex_t lock;
    struct journal_budget *budget;
    _Atomic bool *is_active;
    journal_ticket clock;

    struct entry **buckets;
    size_t bucket_count; /* a power of two */
    struct list lists[STATE_COUNT];
    size_t counts[STATE_COUNT];
    size_t doubts;
    size_t unlisted_doubts; /* those that found no memory for an entry; the bitmap has their keys */
    size_t bytes;

    uint64_t *bitmap; /* or NULL */
    bool matches_all;
    journal_ticket folded; /* when the bitmap last gained anything */
    uint64_t pools;        /* of every key recorded since the journal was last empty */
};

/* The bitmap */

static bool needs_purge(const struct journal *journal)
{
    return journal->bitmap || journal->matches_all;
}

static void bitmap_add(struct journal *journal, struct slice key)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);
    if (!journal->bitmap && !journal->matches_all)
        journal->bitmap = calloc(BITMAP_BITS / 64, sizeof *journal->bitmap);
    /* Without memory for one, every key is a suspect. */
    journal->matches_all |= !journal->bitmap;
    for (int i = 0; journal->bitmap && i < 2; i++, hash >>= 32)
        journal->bitmap[hash % BITMAP_BITS / 64] |= UINT64_C(1) << (hash % 64);
    journal->folded = ++journal->clock;
}

static bool bitmap_matches(const struct journal *journal, struct slice key)
{
    if (journal->matches_all || !journal->bitmap)
        return journal->matches_all;
    uint64_t hash = XXH3_64bits(key.data, key.size);
    for (int i = 0; i < 2; i++, hash >>= 32) {
        if (!(journal->bitmap[hash % BITMAP_BITS / 64] & UINT64_C(1) << (hash % 64)))
            return false;
    }
    return true;
}

/* The table */

static struct slice key_of(const struct entry *entry)
{
    return (struct slice){entry->key, entry->size};
}

static size_t entry_count(const struct journal *journal)
{
    return journal->counts[STATE_STALE] + journal->counts[STATE_GUEST] +
           journal->counts[STATE_CLEAN];
}

/* With malloc's header and its part of the buckets. */
static size_t weight_of(const struct entry *entry)
{
    return sizeof *entry + entry->size + 4 * sizeof(void *);
}

static uint32_t hash_of(struct slice key)
{
    return (uint32_t)XXH3_64bits(key.data, key.size);
}

/* Where the key's entry is linked, or the end of its chain. */
static struct entry **find(struct journal *journal, struct slice key)
{
    uint32_t hash = hash_of(key);
    struct entry **place = &journal->buckets[hash & (journal->bucket_count - 1)];
    while (*place && ((*place)->hash != hash || !slice_equal(key_of(*place), key)))
        place = &(*place)->next;
    return place;
}

/* Without memory for that, chains just get longer. */
static void resize(struct journal *journal, size_t count)
{
    struct entry **buckets = calloc(count, sizeof(struct entry *));
    if (!buckets)
        return;
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (struct entry *entry = journal->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    free(journal->buckets);
    journal->buckets = buckets;
    journal->bucket_count = count;
}

static void set_state(struct journal *journal, struct entry *entry, enum state state)
{
    journal->counts[entry->state]--;
    journal->counts[state]++;
    entry->state = (uint8_t)state;
    entry->changed = ++journal->clock;
    list_remove(&entry->link);
    if (entry->doubts == 0)
        list_append(&journal->lists[state], &entry->link);
}

static void remove_at(struct journal *journal, struct entry **place)
{
    struct entry *entry = *place;
    assert(entry);
    *place = entry->next;
    list_remove(&entry->link);
    journal->counts[entry->state]--;
    journal->bytes -= weight_of(entry);
    journal->budget->used -= weight_of(entry);
    if (journal->bytes == 0)
        journal->budget->users--;
    free(entry);
}

static void remove_all(struct journal *journal, enum state state, bool folds)
{
    LIST_EACH (link, &journal->lists[state]) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (folds && entry->changed != 0)
            bitmap_add(journal, key_of(entry));
        remove_at(journal, find(journal, key_of(entry)));
    }
}

/* A journal that is smaller than its share is spared, and leaves the folding to a larger one. */
static bool is_too_large(const struct journal *journal)
{
    const struct journal_budget *budget = journal->budget;
    return budget->used > budget->limit && journal->bytes * budget->users > budget->limit;
}

static void make_room(struct journal *journal)
{
    if (!is_too_large(journal))
        return;
    bool is_enough = journal->counts[STATE_CLEAN] > entry_count(journal) / 2;
    remove_all(journal, STATE_CLEAN, false);
    if (is_enough)
        return;
    remove_all(journal, STATE_STALE, true);
    remove_all(journal, STATE_GUEST, true);
}

/* A new entry is clean. Returns NULL when out of memory. */
static struct entry *find_or_add(struct journal *journal, struct slice key)
{
    struct entry *entry = *find(journal, key);
    if (entry)
        return entry;
    make_room(journal);
    if (entry_count(journal) >= journal->bucket_count)
        resize(journal, 2 * journal->bucket_count);
    entry = malloc(sizeof *entry + key.size);
    if (!entry)
        return NULL;
    *entry = (struct entry){.hash = hash_of(key), .state = STATE_CLEAN, .size = (uint8_t)key.size};
    put_slice(entry->key, key);
    list_append(&journal->lists[STATE_CLEAN], &entry->link);
    *find(journal, key) = entry;
    journal->counts[STATE_CLEAN]++;
    if (journal->bytes == 0)
        journal->budget->users++;
    journal->bytes += weight_of(entry);
    journal->budget->used += weight_of(entry);
    return entry;
}

static void set_clean(struct journal *journal, struct entry *entry)
{
    if (bitmap_matches(journal, key_of(entry)))
        set_state(journal, entry, STATE_CLEAN);
    else
        remove_at(journal, find(journal, key_of(entry)));
}

static void lock(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
}

static void unlock(struct journal *journal)
{
    bool is_active = entry_count(journal) > 0 || needs_purge(journal);
    if (is_active != *journal->is_active)
        *journal->is_active = is_active;
    if (!is_active)
        journal->pools = 0;
    if (!is_active && journal->bucket_count > BUCKETS_LEAST)
        resize(journal, BUCKETS_LEAST);
    pthread_mutex_unlock(&journal->lock);
}

struct journal *journal_new(struct journal_budget *budget, _Atomic bool *is_active)
{
    struct journal *journal = must_calloc(1, sizeof *journal);
    pthread_mutex_init(&journal->lock, NULL);
    journal->budget = budget;
    journal->is_active = is_active;
    journal->buckets = must_calloc(BUCKETS_LEAST, sizeof(struct entry *));
    journal->bucket_count = BUCKETS_LEAST;
    for (size_t i = 0; i < STATE_COUNT; i++)
        list_init(&journal->lists[i]);
    return journal;
}

void journal_free(struct journal *journal)
{
    for (size_t i = 0; i < journal->bucket_count; i++) {
        while (journal->buckets[i])
            remove_at(journal, &journal->buckets[i]);
    }
    pthread_mutex_destroy(&journal->lock);
    free(journal->buckets);
    free(journal->bitmap);
    free(journal);
}

/* Recording */

/* Returns NULL if there was only the bitmap to record it in. */
static struct entry *record(struct journal *journal, struct slice key, unsigned pool)
{
    journal->pools |= JOURNAL_POOL(pool);
    struct entry *entry = find_or_add(journal, key);
    if (!entry)
        bitmap_add(journal, key);
    return entry;
}

void journal_mark(struct journal *journal, struct slice key, unsigned pool)
{
    lock(journal);
    struct entry *entry = record(journal, key, pool);
    if (entry)
        set_state(journal, entry, STATE_STALE);
    unlock(journal);
}

static void mark_all(struct journal *journal)
{
    journal->matches_all = true;
    journal->pools = JOURNAL_EVERY_POOL;
    journal->folded = ++journal->clock;
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (struct entry **place = &journal->buckets[i]; *place;) {
            if ((*place)->doubts > 0)
                place = &(*place)->next;
            else
                remove_at(journal, place);
        }
    }
}

void journal_mark_all(struct journal *journal)
{
    lock(journal);
    mark_all(journal);
    unlock(journal);
}

void journal_begin_doubt(struct journal *journal, struct slice key, unsigned pool)
{
    lock(journal);
    struct entry *entry = record(journal, key, pool);
    journal->doubts++;
    if (entry) {
        entry->doubts++;
        set_state(journal, entry, STATE_STALE);
    } else {
        journal->unlisted_doubts++;
    }
    unlock(journal);
}

void journal_end_doubt(struct journal *journal, struct slice key)
{
    lock(journal);
    struct entry *entry = *find(journal, key);
    journal->doubts--;
    if (entry && entry->doubts > 0)
        entry->doubts--;
    else
        journal->unlisted_doubts--;
    if (entry)
        set_state(journal, entry, STATE_STALE);
    else
        bitmap_add(journal, key);
    unlock(journal);
}

void journal_begin_doubt_all(struct journal *journal)
{
    lock(journal);
    journal->doubts++;
    journal->unlisted_doubts++;
    mark_all(journal);
    unlock(journal);
}

void journal_end_doubt_all(struct journal *journal)
{
    lock(journal);
    journal->doubts--;
    journal->unlisted_doubts--;
    mark_all(journal);
    unlock(journal);
}

void journal_add_guest(struct journal *journal, struct slice key, unsigned pool, int listener)
{
    lock(journal);
    /* A key that became a suspect while its write was under way stays one. */
    bool is_suspect = !*find(journal, key) && bitmap_matches(journal, key);
    struct entry *entry = record(journal, key, pool);
    if (entry) {
        entry->listener = listener;
        set_state(journal, entry,
                  is_suspect || entry->state == STATE_STALE ? STATE_STALE : STATE_GUEST);
    }
    unlock(journal);
}

/* Consulting */

enum journal_verdict journal_check(struct journal *journal, struct slice key, uint64_t pools,
                                   journal_ticket *ticket)
{
    lock(journal);
    const struct entry *entry = *find(journal, key);
    bool is_suspect = (journal->pools & pools) && bitmap_matches(journal, key);
    bool is_stale = entry ? entry->state == STATE_STALE : is_suspect;
    enum journal_verdict verdict = is_stale ? JOURNAL_STALE : JOURNAL_CLEAN;
    if ((entry && entry->doubts > 0) || (is_suspect && journal->unlisted_doubts > 0))
        verdict = JOURNAL_DOUBTFUL;
    if (ticket)
        *ticket = journal->clock;
    unlock(journal);
    return verdict;
}

bool journal_note_deleting(struct journal *journal, struct slice key)
{
    lock(journal);
    bool is_listed = *find(journal, key) != NULL;
    bool is_matched = !is_listed && bitmap_matches(journal, key);
    struct entry *entry = is_matched ? find_or_add(journal, key) : NULL;
    if (entry) {
        set_state(journal, entry, STATE_STALE);
        entry->changed = 0;
    }
    unlock(journal);
    return is_listed || is_matched;
}

void journal_note_deleted(struct journal *journal, struct slice key, journal_ticket ticket,
                          bool is_in_use)
{
    lock(journal);
    struct entry *entry = *find(journal, key);
    if (entry && entry->changed <= ticket && entry->doubts == 0)
        set_clean(journal, entry);
    else if (!entry && is_in_use && journal->folded <= ticket && bitmap_matches(journal, key))
        find_or_add(journal, key);
    unlock(journal);
}

/* Upkeep */

struct journal_summary journal_summarise(struct journal *journal)
{
    lock(journal);
    struct journal_summary summary = {journal->counts[STATE_STALE], journal->counts[STATE_GUEST],
                                      journal->doubts, needs_purge(journal), journal->clock};
    unlock(journal);
    return summary;
}

size_t journal_each_stale(struct journal *journal, size_t limit,
                          void (*visit)(void *context, struct slice key), void *context)
{
    lock(journal);
    struct list *stale = &journal->lists[STATE_STALE];
    struct list shown;
    list_init(&shown);
    size_t count = 0;
    for (; count < limit && !list_is_empty(stale); count++) {
        struct entry *entry = CONTAINER_OF(stale->next, struct entry, link);
        list_remove(&entry->link);
        list_append(&shown, &entry->link);
        visit(context, key_of(entry));
    }
    list_take_all(stale, &shown);
    unlock(journal);
    return count;
}

void journal_judge_guests(struct journal *journal,
                          enum journal_guest (*judge)(void *context, struct slice key,
                                                      int listener),
                          void *context)
{
    lock(journal);
    struct list *guests = &journal->lists[STATE_GUEST];
    /* Whatever is judged, or written meanwhile, goes to the end of the list. */
    journal_ticket start = journal->clock;
    for (size_t count = 1; !list_is_empty(guests); count++) {
        struct entry *entry = CONTAINER_OF(guests->next, struct entry, link);
        if (entry->changed > start)
            break;
        enum journal_guest verdict = judge(context, key_of(entry), entry->listener);
        if (verdict == JOURNAL_GUEST_IS_AT_HOME)
            set_clean(journal, entry);
        else
            set_state(journal, entry, verdict == JOURNAL_GUEST_STAYS ? STATE_GUEST : STATE_STALE);
        if (count % GUESTS_AT_ONCE == 0) {
            unlock(journal);
            sched_yield();
            lock(journal);
        }
    }
    unlock(journal);
}

void journal_forget_pools(struct journal *journal)
{
    lock(journal);
    journal->pools = JOURNAL_EVERY_POOL;
    journal->folded = ++journal->clock;
    unlock(journal);
}

void journal_note_purged(struct journal *journal, journal_ticket ticket)
{
    lock(journal);
    if (journal->folded <= ticket && journal->unlisted_doubts == 0) {
        free(journal->bitmap);
        journal->bitmap = NULL;
        journal->matches_all = false;
        remove_all(journal, STATE_CLEAN, false);
    }
    unlock(journal);
}
