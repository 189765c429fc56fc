/* One connection to the control socket: reads each request, and answers it or hands the
 * connection to a viewer or a worker. The control thread only. */
#pragma once

#include "base/list.h"

struct loop;
struct status_source;
struct workers;

/* What the callers of one socket share. */
struct callers {
    struct loop *loop;
    struct workers *workers;
    const struct status_source *source;
    struct list all;
    struct list viewers;  /* see viewer.h */
    struct list searches; /* see key_search.h */
};

/* Takes `socket`. The caller is in `callers` until it frees itself. One too many is refused. */
void caller_start(struct callers *callers, int socket);
/* Closes and frees all that have not become viewers. */
void callers_close(struct callers *callers);
