/* Decides how long a busy worker's turns are. One thread.
 *
 * Being woken for each packet costs more than handling it, for the proxy and for whoever sent it.
 * So a worker with many requests under way starts its turns a delay apart, and each turn finds a
 * batch. The delay is shorter than the work that those requests need anyway. A worker with few
 * clients or little traffic has none, and answers each packet at once. */
#pragma once

#include <stdint.h>

/* In microseconds, as are all times here. */
#define POLL_DELAY_MAX 200

/* Starts zeroed. */
struct poll_delay {
    int64_t length; /* or 0 */
    /* What has been seen since `length` was chosen. */
    int64_t since;
    uint64_t reads_before;
    unsigned most_waiting;
};

/* Notes the turn that began at `now`. `reads` counts every read of a socket so far, and `waiting`
 * the clients that are owed a reply. */
void poll_delay_note_turn(struct poll_delay *delay, int64_t now, uint64_t reads, unsigned waiting);
/* The delay for the next turn. A lone client's long get that still awaits `keys` is worth one too,
 * since its reply is of no use until the last server has answered. */
int64_t poll_delay_length(const struct poll_delay *delay, unsigned keys);
