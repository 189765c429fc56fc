/* Locks on keys, which all routers share, and one on every key at once. Nothing blocks: a claim
 * that has to wait is told by letter, and claims are granted in the order made. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/slice.h"
#include "net/mailbox.h"

struct key_locks;

/* Its user embeds it, and sets the first two fields. */
struct claim {
    struct mailbox *mailbox;
    void (*on_granted)(struct claim *claim); /* runs on the mailbox's thread */
    struct list link;
    struct envelope grant;
    uint64_t hash;
    bool is_for_all;
};

struct key_locks *key_locks_new(void);
/* For when the threads have stopped: from now on nothing is granted or released. */
void key_locks_close(struct key_locks *locks);
void key_locks_free(struct key_locks *locks);

/* These return true if the claim is granted at once, and then do not call `on_granted`. */
bool key_locks_claim(struct key_locks *locks, struct claim *claim, struct slice key);
bool key_locks_claim_all(struct key_locks *locks, struct claim *claim);
/* It must have been granted. */
void key_locks_release(struct key_locks *locks, struct claim *claim);
