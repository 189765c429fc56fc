#include "server/journal_write.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/list.h"

#define BUCKETS_LEAST 64
/* Others get the lock after this many guests. */
#define GUESTS_AT_ONCE 1024

enum state {
    STATE_STALE,
    STATE_GUEST,
    STATE_CLEAN, /* whatever the bitmap says */
    STATE_COUNT,
};

/* Doubts about writes that this process has not sent. */
enum doubt {
    DOUBT_RESTORED = 1,
    DOUBT_SHARED = 2,
};

struct entry {
    struct entry *next;
    struct list link;       /* among those of its state, or among those with doubts */
    journal_ticket changed; /* or 0 while it only stands for a match of the bitmap */
    uint32_t hash;
    uint32_t doubts;
    int listener;
    uint8_t state;
    uint8_t size;
    uint8_t heard;       /* the kinds of doubt that are among its `doubts`, once each */
    bool is_foreign : 1; /* it is or was a guest, and has not become the server's own since */
    bool is_deleted : 1; /* since it last changed, though it is still in doubt */
    char key[];
};

struct journal {
    pthread_mutex_t lock;
    struct journal_budget *budget;
    _Atomic unsigned *roles;
    journal_ticket clock;

    struct entry **buckets;
    size_t bucket_count; /* a power of two */
    struct list lists[STATE_COUNT];
    struct list doubted;
    size_t counts[STATE_COUNT];
    size_t doubts;
    size_t bytes;

    /* Guests fold apart, so that however many there are, they match none of the server's keys. */
    struct bitmap stale;
    struct bitmap guests;
    struct bitmap former_guests;
    journal_ticket folded; /* when the first or the last of these last gained anything */
    uint64_t folds;
    uint64_t cutoff;     /* or 0; see journal_set_cutoff */
    uint64_t pools;      /* of every key recorded since the journal was last empty */
    bool has_had_guests; /* the same */
};

/* The bitmaps */

static bool needs_purge(const struct journal *journal)
{
    return !bitmap_is_empty(&journal->stale) || !bitmap_is_empty(&journal->former_guests);
}

static bool is_suspect(const struct journal *journal, struct slice key, enum journal_role role)
{
    return bitmap_matches(&journal->stale, key) ||
           (role == JOURNAL_AS_GUEST && bitmap_matches(&journal->former_guests, key));
}

static void note_fold(struct journal *journal)
{
    journal->folded = ++journal->clock;
    journal->folds++;
    journal->cutoff = 0;
}

static void fold_key(struct journal *journal, struct bitmap *bitmap, struct slice key)
{
    bitmap_add(bitmap, key);
    if (bitmap != &journal->guests)
        note_fold(journal);
}

static void remove_all(struct journal *journal, enum state state);

/* Leaves `from` empty. */
static void fold_bitmap(struct journal *journal, struct bitmap *to, struct bitmap *from)
{
    if (bitmap_is_empty(from))
        return;
    bitmap_add_all(to, from);
    bitmap_clear(from);
    note_fold(journal);
    remove_all(journal, STATE_CLEAN);
}

/* The table */

static struct slice key_of(const struct entry *entry)
{
    return (struct slice){entry->key, entry->size};
}

static bool has_own_doubt(const struct entry *entry)
{
    return entry->doubts > (entry->heard & DOUBT_SHARED ? 1 : 0);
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

static void resize(struct journal *journal, size_t count)
{
    struct entry **buckets = must_calloc(count, sizeof(struct entry *));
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
    entry->is_deleted = false;
    list_remove(&entry->link);
    list_append(entry->doubts == 0 ? &journal->lists[state] : &journal->doubted, &entry->link);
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

static struct bitmap *bitmap_for(struct journal *journal, const struct entry *entry)
{
    if (entry->state == STATE_GUEST)
        return &journal->guests;
    return entry->is_foreign ? &journal->former_guests : &journal->stale;
}

static void remove_all(struct journal *journal, enum state state)
{
    LIST_EACH (link, &journal->lists[state]) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (state != STATE_CLEAN && entry->changed != 0)
            fold_key(journal, bitmap_for(journal, entry), key_of(entry));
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
    /* Those whose loss costs least go first. */
    static const enum state order[] = {STATE_CLEAN, STATE_GUEST, STATE_STALE};
    size_t enough = entry_count(journal) / 2;
    for (size_t i = 0; i < COUNT_OF(order) && entry_count(journal) >= enough; i++)
        remove_all(journal, order[i]);
}

/* A new entry is clean. */
static struct entry *find_or_add(struct journal *journal, struct slice key)
{
    struct entry *entry = *find(journal, key);
    if (entry)
        return entry;
    make_room(journal);
    if (entry_count(journal) >= journal->bucket_count)
        resize(journal, 2 * journal->bucket_count);
    entry = must(malloc(sizeof *entry + key.size));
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
    entry->is_foreign = false;
    if (is_suspect(journal, key_of(entry), JOURNAL_AS_GUEST))
        set_state(journal, entry, STATE_CLEAN);
    else
        remove_at(journal, find(journal, key_of(entry)));
}

static void lock(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
}

static bool is_empty(const struct journal *journal)
{
    return entry_count(journal) == 0 && !needs_purge(journal) && bitmap_is_empty(&journal->guests);
}

static void unlock(struct journal *journal)
{
    unsigned roles = needs_purge(journal) ? JOURNAL_AS_GUEST : 0;
    if (journal->counts[STATE_STALE] > 0 || !bitmap_is_empty(&journal->stale))
        roles = JOURNAL_AS_OWN | JOURNAL_AS_GUEST;
    if (roles != *journal->roles)
        *journal->roles = roles;
    if (is_empty(journal)) {
        journal->pools = 0;
        journal->has_had_guests = false;
        if (journal->bucket_count > BUCKETS_LEAST)
            resize(journal, BUCKETS_LEAST);
    }
    pthread_mutex_unlock(&journal->lock);
}

struct journal *journal_new(struct journal_budget *budget, _Atomic unsigned *roles)
{
    struct journal *journal = must_calloc(1, sizeof *journal);
    pthread_mutex_init(&journal->lock, NULL);
    journal->budget = budget;
    journal->roles = roles;
    resize(journal, BUCKETS_LEAST);
    for (size_t i = 0; i < STATE_COUNT; i++)
        list_init(&journal->lists[i]);
    list_init(&journal->doubted);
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
    bitmap_clear(&journal->stale);
    bitmap_clear(&journal->guests);
    bitmap_clear(&journal->former_guests);
    free(journal);
}

/* Recording */

static void mark(struct journal *journal, struct slice key)
{
    set_state(journal, find_or_add(journal, key), STATE_STALE);
}

void journal_mark(struct journal *journal, struct slice key, unsigned pool)
{
    lock(journal);
    journal->pools |= JOURNAL_POOL(pool);
    mark(journal, key);
    unlock(journal);
}

void journal_mark_all(struct journal *journal)
{
    lock(journal);
    journal->stale.matches_all = true;
    journal->pools = JOURNAL_EVERY_POOL;
    note_fold(journal);
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (struct entry **place = &journal->buckets[i]; *place;) {
            if ((*place)->doubts > 0)
                place = &(*place)->next;
            else
                remove_at(journal, place);
        }
    }
    unlock(journal);
}

void journal_mark_strays(struct journal *journal)
{
    lock(journal);
    journal->former_guests.matches_all = true;
    journal->pools = JOURNAL_EVERY_POOL;
    note_fold(journal);
    remove_all(journal, STATE_CLEAN);
    unlock(journal);
}

void journal_mark_older(struct journal *journal, uint64_t cutoff)
{
    lock(journal);
    /* A key that is suspect already may have become so after that item was stored. */
    journal->cutoff = needs_purge(journal) ? 0 : cutoff;
    journal->stale.matches_all = true;
    journal->pools = JOURNAL_EVERY_POOL;
    journal->folded = ++journal->clock;
    remove_all(journal, STATE_CLEAN);
    unlock(journal);
}

journal_ticket journal_copy(struct journal *journal, struct journal *from, journal_ticket since,
                            uint64_t cas_shift)
{
    /* Two journals may be copied each way, so they are always locked in the same order. */
    bool is_first = (uintptr_t)journal < (uintptr_t)from;
    lock(is_first ? journal : from);
    lock(is_first ? from : journal);
    journal->pools |= from->pools;
    if ((needs_purge(from) && from->folded > since) || !bitmap_is_empty(&from->guests)) {
        uint64_t cutoff = needs_purge(journal) || from->cutoff == 0 ? 0 : from->cutoff + cas_shift;
        bitmap_add_all(&journal->stale, &from->stale);
        bitmap_add_all(&journal->former_guests, &from->former_guests);
        bitmap_add_all(&journal->former_guests, &from->guests);
        note_fold(journal);
        journal->cutoff = bitmap_is_empty(&from->guests) ? cutoff : 0;
        remove_all(journal, STATE_CLEAN);
    }
    for (size_t i = 0; i < from->bucket_count; i++) {
        for (const struct entry *entry = from->buckets[i]; entry; entry = entry->next) {
            if (entry->state != STATE_CLEAN && (entry->changed > since || entry->doubts > 0))
                mark(journal, key_of(entry));
        }
    }
    journal_ticket ticket = from->clock;
    unlock(from);
    unlock(journal);
    return ticket;
}

void journal_begin_doubt(struct journal *journal, struct slice key, unsigned pool)
{
    lock(journal);
    journal->pools |= JOURNAL_POOL(pool);
    struct entry *entry = find_or_add(journal, key);
    journal->doubts++;
    entry->doubts++;
    set_state(journal, entry, STATE_STALE);
    unlock(journal);
}

void journal_end_doubt(struct journal *journal, struct slice key)
{
    lock(journal);
    struct entry *entry = find_or_add(journal, key);
    journal->doubts--;
    entry->doubts--;
    set_state(journal, entry, STATE_STALE);
    unlock(journal);
}

void journal_add_guest(struct journal *journal, struct slice key, unsigned pool, int listener)
{
    lock(journal);
    /* A key that became a suspect while its write was under way stays one. */
    bool is_stale = !*find(journal, key) && is_suspect(journal, key, JOURNAL_AS_GUEST);
    journal->pools |= JOURNAL_POOL(pool);
    struct entry *entry = find_or_add(journal, key);
    entry->listener = listener;
    entry->is_foreign = journal->has_had_guests = true;
    set_state(journal, entry, is_stale || entry->state == STATE_STALE ? STATE_STALE : STATE_GUEST);
    unlock(journal);
}

/* Consulting */

enum journal_verdict journal_check(struct journal *journal, struct slice key,
                                   enum journal_role role, uint64_t pools,
                                   struct journal_finding *finding)
{
    lock(journal);
    const struct entry *entry = *find(journal, key);
    bool is_matched = (journal->pools & pools) && is_suspect(journal, key, role);
    enum journal_verdict verdict = JOURNAL_CLEAN;
    if (entry && entry->doubts > 0)
        verdict = JOURNAL_DOUBTFUL;
    else if (entry ? entry->state == STATE_STALE : is_matched)
        verdict = entry || journal->cutoff == 0 ? JOURNAL_STALE : JOURNAL_STALE_IF_OLD;
    if (finding)
        *finding = (struct journal_finding){journal->clock,
                                            verdict == JOURNAL_STALE_IF_OLD ? journal->cutoff : 0};
    unlock(journal);
    return verdict;
}

bool journal_note_deleting(struct journal *journal, struct slice key)
{
    lock(journal);
    bool is_listed = *find(journal, key) != NULL;
    bool is_matched = !is_listed && is_suspect(journal, key, JOURNAL_AS_GUEST);
    if (is_matched) {
        struct entry *entry = find_or_add(journal, key);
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
    else if (entry && entry->changed <= ticket)
        entry->is_deleted = true;
    else if (!entry && is_in_use && journal->folded <= ticket &&
             is_suspect(journal, key, JOURNAL_AS_GUEST))
        find_or_add(journal, key);
    unlock(journal);
}

/* Maintenance */

struct journal_summary journal_summarise(struct journal *journal)
{
    lock(journal);
    struct journal_summary summary = {
        .stale = journal->counts[STATE_STALE],
        .guests = journal->counts[STATE_GUEST],
        .doubts = journal->doubts,
        .is_empty = is_empty(journal),
        .needs_purge = needs_purge(journal),
        .has_suspects = !bitmap_is_empty(&journal->stale),
        .has_guests = journal->has_had_guests || !bitmap_is_empty(&journal->former_guests),
        .has_folded_guests = !bitmap_is_empty(&journal->guests),
        .cutoff = journal->cutoff,
        .folds = journal->folds,
        .ticket = journal->clock,
    };
    unlock(journal);
    return summary;
}

size_t journal_each_stale(struct journal *journal, size_t limit, bool with_doubts,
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
    LIST_EACH (link, &journal->doubted) {
        const struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (!with_doubts || count == limit)
            break;
        if (!has_own_doubt(entry) || entry->is_deleted)
            continue;
        visit(context, key_of(entry));
        count++;
    }
    unlock(journal);
    return count;
}

size_t journal_each_doubt(struct journal *journal, size_t limit,
                          void (*visit)(void *context, struct slice key), void *context)
{
    lock(journal);
    size_t count = 0;
    LIST_EACH (link, &journal->doubted) {
        const struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (!has_own_doubt(entry))
            continue;
        visit(context, key_of(entry));
        if (++count == limit)
            break;
    }
    unlock(journal);
    return count;
}

size_t journal_each_guest(struct journal *journal, size_t limit,
                          void (*visit)(void *context, const struct journal_key *key),
                          void *context)
{
    lock(journal);
    size_t count = 0;
    LIST_EACH (link, &journal->lists[STATE_GUEST]) {
        const struct entry *entry = CONTAINER_OF(link, struct entry, link);
        visit(context, &(struct journal_key){key_of(entry), JOURNAL_KEY_GUEST, entry->listener});
        if (++count == limit)
            break;
    }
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

void journal_evict_folded_guests(struct journal *journal)
{
    lock(journal);
    fold_bitmap(journal, &journal->former_guests, &journal->guests);
    unlock(journal);
}

void journal_forget_owners(struct journal *journal)
{
    lock(journal);
    fold_bitmap(journal, &journal->stale, &journal->former_guests);
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (struct entry *entry = journal->buckets[i]; entry; entry = entry->next)
            entry->is_foreign &= entry->state == STATE_GUEST;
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

void journal_set_cutoff(struct journal *journal, journal_ticket ticket, uint64_t cutoff)
{
    lock(journal);
    if (cutoff == 0 || (needs_purge(journal) && journal->folded <= ticket))
        journal->cutoff = cutoff;
    unlock(journal);
}

void journal_note_purged(struct journal *journal, journal_ticket ticket)
{
    lock(journal);
    if (journal->folded <= ticket) {
        bitmap_clear(&journal->stale);
        bitmap_clear(&journal->former_guests);
        journal->cutoff = 0;
        remove_all(journal, STATE_CLEAN);
    }
    unlock(journal);
}

/* From one process to the next */

struct journal_image journal_image(const struct journal *journal)
{
    return (struct journal_image){journal->stale, journal->guests, journal->former_guests,
                                  journal->cutoff, journal->pools};
}

static enum journal_key_kind kind_of(const struct entry *entry, journal_ticket stopped)
{
    if (has_own_doubt(entry) || (entry->state == STATE_STALE && entry->changed > stopped))
        return JOURNAL_KEY_DOUBTFUL;
    if (entry->state == STATE_STALE)
        return entry->is_foreign ? JOURNAL_KEY_FORMER_GUEST : JOURNAL_KEY_STALE;
    return entry->state == STATE_GUEST ? JOURNAL_KEY_GUEST : JOURNAL_KEY_CLEAN;
}

void journal_each_key(const struct journal *journal, journal_ticket stopped,
                      void (*visit)(void *context, const struct journal_key *key), void *context)
{
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (const struct entry *entry = journal->buckets[i]; entry; entry = entry->next)
            visit(context,
                  &(struct journal_key){key_of(entry), kind_of(entry, stopped), entry->listener});
    }
}

void journal_restore(struct journal *journal, const struct journal_image *image)
{
    lock(journal);
    journal->stale = image->stale;
    journal->guests = image->guests;
    journal->former_guests = image->former_guests;
    journal->has_had_guests = !bitmap_is_empty(&image->guests);
    note_fold(journal);
    journal->cutoff = image->cutoff;
    journal->pools = image->pools;
    /* Its keys are still to come, so it must not be taken for empty. */
    *journal->roles = JOURNAL_AS_OWN | JOURNAL_AS_GUEST;
    pthread_mutex_unlock(&journal->lock);
}

static void hear_doubt(struct journal *journal, struct entry *entry, enum doubt kind)
{
    journal->doubts += !(entry->heard & kind);
    entry->doubts += !(entry->heard & kind);
    entry->heard |= kind;
}

void journal_restore_key(struct journal *journal, const struct journal_key *key)
{
    lock(journal);
    struct entry *entry = find_or_add(journal, key->key);
    entry->listener = key->listener;
    entry->is_foreign = key->kind == JOURNAL_KEY_GUEST || key->kind == JOURNAL_KEY_FORMER_GUEST;
    journal->has_had_guests |= entry->is_foreign;
    if (key->kind == JOURNAL_KEY_DOUBTFUL)
        hear_doubt(journal, entry, DOUBT_RESTORED);
    if (key->kind == JOURNAL_KEY_CLEAN)
        set_state(journal, entry, STATE_CLEAN);
    else
        set_state(journal, entry, key->kind == JOURNAL_KEY_GUEST ? STATE_GUEST : STATE_STALE);
    unlock(journal);
}

void journal_share_doubt(struct journal *journal, struct slice key)
{
    lock(journal);
    struct entry *entry = find_or_add(journal, key);
    entry->is_foreign = false;
    hear_doubt(journal, entry, DOUBT_SHARED);
    set_state(journal, entry, STATE_STALE);
    unlock(journal);
}

/* Returns false if it had none of that kind. */
static bool end_heard_doubt(struct journal *journal, struct entry *entry, enum doubt kind)
{
    bool has_one = entry->heard & kind;
    journal->doubts -= has_one;
    entry->doubts -= has_one;
    entry->heard &= ~kind;
    return has_one;
}

static void end_heard_doubts(struct journal *journal, enum doubt kind)
{
    lock(journal);
    LIST_EACH (link, &journal->doubted) {
        struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (end_heard_doubt(journal, entry, kind))
            set_state(journal, entry, STATE_STALE);
    }
    unlock(journal);
}

void journal_end_restored_doubts(struct journal *journal)
{
    end_heard_doubts(journal, DOUBT_RESTORED);
}

void journal_end_shared_doubts(struct journal *journal)
{
    end_heard_doubts(journal, DOUBT_SHARED);
}

void journal_forget(struct journal *journal, journal_ticket ticket)
{
    journal_note_purged(journal, ticket);
    lock(journal);
    for (size_t i = 0; i < journal->bucket_count; i++) {
        for (struct entry **place = &journal->buckets[i]; *place;) {
            if ((*place)->changed > ticket || (*place)->changed == 0) {
                place = &(*place)->next;
                continue;
            }
            end_heard_doubt(journal, *place, DOUBT_RESTORED);
            end_heard_doubt(journal, *place, DOUBT_SHARED);
            remove_at(journal, place);
        }
    }
    unlock(journal);
}
