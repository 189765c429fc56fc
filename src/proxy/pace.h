/* Decides when a server's next requests should wait for its replies to the last ones. One thread.
 *
 * A busy server gains nothing from getting requests early, and larger batches cost both sides fewer
 * system calls. But waiting leaves the server idle for one trip over the network. So requests wait
 * only while round trips take several times as long as the network alone does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. Offsets count the bytes of requests, and times are in microseconds. */
struct pace {
    uint64_t timed_end; /* of the batch that is being timed, or 0 */
    int64_t timed_since;
    int64_t usual;       /* round trip, smoothed */
    int64_t shortest[2]; /* round trip in this period and the last, or 0 */
    int64_t period_end;
};

/* The requests before `offset` have just been sent. */
void pace_sent(struct pace *pace, uint64_t offset, int64_t now);
/* Those before `offset` have just been answered. */
void pace_answered(struct pace *pace, uint64_t offset, int64_t now);
bool pace_prefers_waiting(const struct pace *pace);
