/* Keeps one caller's operations on one key in order. They form a queue, and each starts when those
 * ahead of it have left. One thread. */
#pragma once

#include "backend/call.h"
#include "net/loop.h"

#define KEY_QUEUE_BUCKETS 256

/* An operation's place in its queue. Starts zeroed, but for the first two fields. */
struct key_turn {
    const struct call *call; /* it has the key and the caller, which may be NULL for nobody */
    void (*start)(struct key_turn *turn);
    struct key_turn *ahead;
    struct key_turn *behind;
    bool is_waiting;
    struct list among_last; /* while nobody is behind it */
    struct list among_ready;
};

/* All of one thread's queues. */
struct key_queues {
    struct loop *loop;
    size_t count; /* of the queues that have a caller */
    struct list ready;
    struct task task;
    struct list last[KEY_QUEUE_BUCKETS];
};

void key_queues_init(struct key_queues *queues, struct loop *loop);
void key_queues_fini(struct key_queues *queues);
/* Whether the caller of `call` has a queue for its key. */
bool key_queues_have(struct key_queues *queues, const struct call *call);

/* `start` runs when its turn has come, and never inside one of these functions. */
void key_turn_join(struct key_queues *queues, struct key_turn *turn);
/* Has a turn that is waiting start soon, even if others are ahead of it. */
void key_turn_release(struct key_queues *queues, struct key_turn *turn);
/* Harmless if it has left already. */
void key_turn_leave(struct key_queues *queues, struct key_turn *turn);
