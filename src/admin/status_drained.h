/* What the status says of servers with `drain: true`. The control thread only. */
#pragma once

#include <stdbool.h>

struct config_server;
struct status;

struct status_drained {
    const struct config_server *config;
    bool is_draining; /* a handover still has it */
    bool is_needed;   /* that, or another entry of the file uses it */
    bool is_out;      /* it is draining, but does not answer */
};

/* After status_handover_gather, whose owners it marks. */
void status_drained_gather(struct status *status);
