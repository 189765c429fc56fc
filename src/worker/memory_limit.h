/* Keeps the process within limits.memory. Each worker adds its heap to a shared total. When that is
 * high, every client's window shrinks; past the limit, the workers that hold more than their share
 * close their heaviest connections. The worker's thread only. */
#pragma once

#include "client/host.h"

struct memory_limit {
    struct client_host *host;
    _Atomic size_t *total;
    unsigned workers;
    size_t published; /* this worker's part of the total */
    struct event *trim_timer;
};

void memory_limit_init(struct memory_limit *memory, struct client_host *host, _Atomic size_t *total,
                       unsigned workers);
void memory_limit_fini(struct memory_limit *memory);

/* Cheap unless the heap has grown or shrunk markedly. It may close any connection. Returns true if
 * the other workers have to give memory back. */
bool memory_limit_review(struct memory_limit *memory);
/* The same whatever the heap has done. Returns true if the process is still past the limit. */
bool memory_limit_enforce(struct memory_limit *memory);
