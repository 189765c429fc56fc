#include "copies/key_locks.h"

#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "net/mailbox.h"

#define BUCKETS 4096

struct key_locks {
    pthread_mutex_t mutex;
    bool is_closed;
    bool all_are_held;
    size_t admitted;              /* the claims in `buckets` */
    struct list line;             /* those that a claim for all keys holds up, and such claims */
    struct list buckets[BUCKETS]; /* the first with a hash holds its lock */
};

struct key_locks *key_locks_new(void)
{
    struct key_locks *locks = must_calloc(1, sizeof *locks);
    pthread_mutex_init(&locks->mutex, NULL);
    list_init(&locks->line);
    for (size_t i = 0; i < BUCKETS; i++)
        list_init(&locks->buckets[i]);
    return locks;
}

void key_locks_close(struct key_locks *locks)
{
    locks->is_closed = true;
}

void key_locks_free(struct key_locks *locks)
{
    pthread_mutex_destroy(&locks->mutex);
    free(locks);
}

static struct claim *first_with(struct key_locks *locks, uint64_t hash)
{
    LIST_EACH (link, &locks->buckets[hash % BUCKETS]) {
        struct claim *claim = CONTAINER_OF(link, struct claim, link);
        if (claim->hash == hash)
            return claim;
    }
    return NULL;
}

static bool can_admit(const struct key_locks *locks, const struct claim *claim)
{
    return !locks->all_are_held && (!claim->is_for_all || locks->admitted == 0);
}

/* Returns true if that grants it. */
static bool admit(struct key_locks *locks, struct claim *claim)
{
    if (claim->is_for_all) {
        locks->all_are_held = true;
        return true;
    }
    list_append(&locks->buckets[claim->hash % BUCKETS], &claim->link);
    locks->admitted++;
    return first_with(locks, claim->hash) == claim;
}

static bool submit(struct key_locks *locks, struct claim *claim)
{
    if (locks->is_closed)
        return true;
    pthread_mutex_lock(&locks->mutex);
    bool is_granted = false;
    if (list_is_empty(&locks->line) && can_admit(locks, claim))
        is_granted = admit(locks, claim);
    else
        list_append(&locks->line, &claim->link);
    pthread_mutex_unlock(&locks->mutex);
    return is_granted;
}

bool key_locks_claim(struct key_locks *locks, struct claim *claim, struct slice key)
{
    claim->hash = XXH3_64bits(key.data, key.size);
    claim->is_for_all = false;
    return submit(locks, claim);
}

bool key_locks_claim_all(struct key_locks *locks, struct claim *claim)
{
    claim->is_for_all = true;
    return submit(locks, claim);
}

static void on_letter(void *recipient, const struct letter *letter)
{
    (void)recipient;
    struct claim *claim = letter->pointer;
    claim->on_granted(claim);
}

static void grant(struct claim *claim)
{
    mailbox_post(claim->mailbox, &claim->grant,
                 (struct letter){.deliver = on_letter, .pointer = claim});
}

void key_locks_release(struct key_locks *locks, struct claim *claim)
{
    if (locks->is_closed)
        return;
    pthread_mutex_lock(&locks->mutex);
    if (claim->is_for_all) {
        locks->all_are_held = false;
    } else {
        list_remove(&claim->link);
        locks->admitted--;
        struct claim *heir = first_with(locks, claim->hash);
        if (heir)
            grant(heir);
    }
    LIST_EACH (link, &locks->line) {
        struct claim *next = CONTAINER_OF(link, struct claim, link);
        if (!can_admit(locks, next))
            break;
        list_remove(link);
        if (admit(locks, next))
            grant(next);
    }
    pthread_mutex_unlock(&locks->mutex);
}
