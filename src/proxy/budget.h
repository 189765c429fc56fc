/* Keeps the process within limits.memory. Each worker adds its heap to a shared total. When that is
 * high, every client's window shrinks; past the limit, the workers that hold more than their share
 * close their heaviest connections. The worker's thread only. */
#pragma once

#include <stddef.h>

struct event;
struct worker;

struct budget {
    size_t published; /* this worker's part of the shared total */
    struct event *trim_timer;
};

void budget_init(struct worker *worker);
void budget_fini(struct worker *worker);

/* Cheap unless the heap has grown or shrunk markedly. It may close any connection. */
void budget_review(struct worker *worker);
/* The same whatever the heap has done, for when the limit or another worker's use has changed. */
void budget_enforce(struct worker *worker);
