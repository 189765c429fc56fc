/* Runs an errand for each key of a batch, a few at a time and at a limited rate. It starts none
 * while a change of routing is under way. The control thread only. */
#pragma once

#include "net/loop.h"
#include "upkeep/key_batch.h"

struct call;
struct reply;
struct router;

enum chore_start {
    CHORE_STARTED,
    CHORE_SKIPPED,
    CHORE_FAILED,
    CHORE_WAITS, /* the same key is offered again soon */
};

struct chore {
    /* The owner sets these. `keys` may change only while the chore is not running. */
    struct key_batch keys;
    unsigned rate; /* keys a second, or 0 for no limit */
    enum chore_start (*start)(struct chore *chore, struct call *call);
    void (*on_reply)(struct chore *chore, struct slice key,
                     const struct reply *reply); /* or NULL */
    /* Runs with `keys` emptied, never inside chore_run. */
    void (*on_end)(struct chore *chore);

    size_t failures; /* in the latest run */
    size_t started;  /* keys of it so far, skipped ones included */
    struct router *router;
    size_t offset;
    unsigned in_flight;
    int64_t next_due;
    struct task task;
    struct event *timer;
};

void chore_init(struct chore *chore, struct router *router);
/* None of its errands may be in flight. */
void chore_fini(struct chore *chore);
void chore_run(struct chore *chore);
