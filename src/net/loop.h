/* One thread's event loop. A turn waits once, runs the ready events, then runs the tasks that they
 * left, so that each socket is written once a turn however many requests it got. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/heap.h"
#include "base/list.h"

struct event;
struct event_base;

/* The size of the buffer that all of a loop's streams read into. */
#define LOOP_SCRATCH_SIZE (256U << 10)

/* Servers get their requests first, so that they work while clients get their replies. */
enum phase {
    PHASE_SERVERS,
    PHASE_CLIENTS,
    PHASE_COUNT,
};

struct task {
    struct list link;
    void (*run)(struct task *task);
};

struct loop {
    struct event_base *base;
    struct heap heap;
    char *scratch;
    struct list tasks[PHASE_COUNT];
    uint64_t reads; /* by its streams */
    int *inherited; /* listening sockets from before an upgrade; see acceptor.h */
    size_t inherited_count;
    int64_t now; /* 0 until it is asked for in a turn */
};

/* Returns false, with errno set and nothing to free, when out of descriptors. */
bool loop_init(struct loop *loop);
/* The same, with timers that are not rounded to a few milliseconds, for one more system call a
 * turn. */
bool loop_init_precise(struct loop *loop);
void loop_fini(struct loop *loop);
void loop_turn(struct loop *loop);

/* The time, read at most once a turn. */
int64_t loop_now(struct loop *loop);
/* Sets a libevent timer to fire after `delay` microseconds. */
void loop_set_timer(struct event *timer, int64_t delay);
/* Adds an event with no timeout. */
void loop_watch(struct event *event);

static inline void task_init(struct task *task, void (*run)(struct task *task))
{
    list_init(&task->link);
    task->run = run;
}

/* Runs the task once: at the end of this turn or, if its phase has begun, of the next. */
static inline void loop_defer(struct loop *loop, enum phase phase, struct task *task)
{
    if (list_is_empty(&task->link))
        list_append(&loop->tasks[phase], &task->link);
}

static inline void task_cancel(struct task *task)
{
    list_remove(&task->link);
}
