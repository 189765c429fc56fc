/*   (none) -- a miss --> EXPECTED -- a store --> STORED -- a later miss --> EXPECTED
 *                          |  ^                    ^
 *      a wait ends in a miss  a quiet minute       |
 *                          v  |                    |
 *                          FUTILE ---- a store ----+
 */
#include "hot/miss_table.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"

#define BUCKETS 2048
#define WAYS 16
/* Nobody waits for a key that was not stored, for as long as it keeps missing this often. */
#define FUTILE_MEMORY (60 * SECOND)

enum state {
    FREE,
    EXPECTED,
    STORED,
    FUTILE,
};

struct miss {
    enum state state;
    unsigned waiters;
    bool was_awaited;
    int64_t ends_at; /* when the wait is over, or when the key was stored */
    int64_t used_at;
    struct miss_reader *filler; /* or NULL */
    struct list among_fills;
};

struct miss_table {
    pthread_mutex_t lock;
    _Atomic uint64_t hashes[BUCKETS][WAYS]; /* a store reads these without the lock */
    struct miss misses[BUCKETS][WAYS];
};

struct miss_table *miss_table_new(void)
{
    struct miss_table *table = must_calloc(1, sizeof *table);
    pthread_mutex_init(&table->lock, NULL);
    return table;
}

void miss_table_free(struct miss_table *table)
{
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static struct miss *find(struct miss_table *table, uint64_t hash)
{
    for (size_t way = 0; way < WAYS; way++) {
        if (table->hashes[hash % BUCKETS][way] == hash)
            return &table->misses[hash % BUCKETS][way];
    }
    return NULL;
}

static void set_filler(struct miss *miss, struct miss_reader *reader)
{
    if (miss->filler)
        list_remove(&miss->among_fills);
    miss->filler = reader;
    if (reader)
        list_append(&reader->fills, &miss->among_fills);
}

static void set_awaited(struct miss_reader *reader, struct miss *miss)
{
    if (reader->awaited)
        reader->awaited->waiters--;
    reader->awaited = miss;
    if (miss) {
        miss->waiters++;
        miss->was_awaited = true;
    }
}

/* A flood of keys that miss once must not push out those that several clients want. */
static int64_t worth_of(const struct miss *miss)
{
    return miss->used_at + (miss->was_awaited ? FUTILE_MEMORY : 0);
}

/* NULL if every place in the key's bucket has waiters. */
static struct miss *find_place(struct miss_table *table, uint64_t hash)
{
    struct miss *bucket = table->misses[hash % BUCKETS];
    struct miss *place = NULL;
    for (struct miss *miss = bucket; miss < bucket + WAYS; miss++) {
        if (miss->waiters == 0 && (!place || worth_of(miss) < worth_of(place)))
            place = miss;
    }
    if (place) {
        table->hashes[hash % BUCKETS][place - bucket] = hash;
        place->was_awaited = false;
    }
    return place;
}

/* Whether the reader would be waiting for itself, perhaps by way of others. No wait ever closes a
 * circle, so this ends. */
static bool depends_on(const struct miss *miss, const struct miss_reader *reader)
{
    while (miss && miss->filler && miss->filler != reader)
        miss = miss->filler->awaited;
    return miss && miss->filler;
}

/* Whether somebody was to store the key at some time during the read. */
static bool is_expected(const struct miss *miss, const struct missed_read *read)
{
    return miss && miss->state == EXPECTED && miss->ends_at > read->since;
}

static int64_t end_of_wait(const struct miss *miss, const struct missed_read *read)
{
    return miss->ends_at < read->since + read->wait ? miss->ends_at : read->since + read->wait;
}

static enum miss_verdict weigh(const struct miss *miss, const struct miss_reader *reader,
                               const struct missed_read *read, int64_t now)
{
    if (!miss || read->asked_at >= read->since + read->wait)
        return MISS_PASSES;
    if (miss->state == STORED)
        return miss->ends_at >= read->asked_at ? MISS_IS_OUTDATED : MISS_PASSES;
    if (!is_expected(miss, read) || depends_on(miss, reader))
        return MISS_PASSES;
    if (now < end_of_wait(miss, read))
        return MISS_WAITS;
    /* It may have been stored through another proxy. */
    return read->asked_at < end_of_wait(miss, read) ? MISS_IS_OUTDATED : MISS_PASSES;
}

static void note_passing(struct miss_table *table, struct miss *miss, struct miss_reader *reader,
                         const struct missed_read *read, int64_t now)
{
    if (is_expected(miss, read)) {
        if (miss->filler != reader && read->asked_at >= miss->ends_at) {
            miss->state = FUTILE;
            miss->was_awaited = true;
            set_filler(miss, NULL);
        }
    } else if (!miss || miss->state != FUTILE || now - miss->used_at > FUTILE_MEMORY) {
        miss = miss ? miss : find_place(table, read->hash);
        if (!miss)
            return;
        miss->state = EXPECTED;
        miss->ends_at = now + read->wait;
        set_filler(miss, reader);
    }
    miss->used_at = now;
}

enum miss_verdict miss_table_judge(struct miss_table *table, struct miss_reader *reader,
                                   const struct missed_read *read, int64_t now, int64_t *until)
{
    pthread_mutex_lock(&table->lock);
    struct miss *miss = find(table, read->hash);
    set_awaited(reader, NULL);
    enum miss_verdict verdict = weigh(miss, reader, read, now);
    if (verdict == MISS_WAITS) {
        set_awaited(reader, miss);
        *until = end_of_wait(miss, read);
    } else if (verdict == MISS_PASSES && read->is_final) {
        note_passing(table, miss, reader, read, now);
    }
    pthread_mutex_unlock(&table->lock);
    return verdict;
}

void miss_table_stop_waiting(struct miss_table *table, struct miss_reader *reader)
{
    pthread_mutex_lock(&table->lock);
    set_awaited(reader, NULL);
    pthread_mutex_unlock(&table->lock);
}

bool miss_table_note_store(struct miss_table *table, uint64_t hash)
{
    if (!find(table, hash))
        return false;
    pthread_mutex_lock(&table->lock);
    struct miss *miss = find(table, hash);
    bool has_waiters = miss && miss->waiters > 0;
    if (miss && miss->state != STORED) {
        miss->state = STORED;
        miss->ends_at = clock_now();
        set_filler(miss, NULL);
    }
    pthread_mutex_unlock(&table->lock);
    return has_waiters;
}

void miss_table_leave(struct miss_table *table, struct miss_reader *reader)
{
    pthread_mutex_lock(&table->lock);
    LIST_EACH (link, &reader->fills)
        set_filler(CONTAINER_OF(link, struct miss, among_fills), NULL);
    pthread_mutex_unlock(&table->lock);
}
