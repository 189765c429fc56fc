/* Decides when a server's next requests should wait for its replies to the last ones. One thread.
 *
 * A busy server gains nothing from getting requests early, and larger batches cost both sides fewer
 * system calls. But waiting leaves the server idle for one trip over the network. So requests wait
 * only while round trips take several times as long as the network alone does. Waiting spends a
 * request's timeout, so it is brief, and a server that is slow for that timeout is spared it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. Offsets count the bytes of requests, and times are in microseconds. */
struct pace {
    uint64_t batch_end; /* of the latest batch, or 0 once the next may not wait for it */
    uint64_t timed_end; /* of the batch that is being timed, or 0 */
    int64_t timed_since;
    int64_t usual;       /* round trip, smoothed */
    int64_t shortest[2]; /* round trip in this period and the last, or 0 */
    int64_t period_end;
};

/* The requests before `offset` have just been offered to the socket. */
void pace_sent(struct pace *pace, uint64_t offset, int64_t now);
/* Those before `offset` have just been answered. */
void pace_answered(struct pace *pace, uint64_t offset, int64_t now);
/* Whether the next batch should wait for a reply. The socket has taken the bytes before `sent`. */
bool pace_prefers_waiting(const struct pace *pace, uint64_t sent, int64_t timeout);
/* How long it may wait. After that, call pace_stop_waiting. */
int64_t pace_longest_wait(int64_t timeout);
void pace_stop_waiting(struct pace *pace);
