#include "worker/poll_delay.h"

#include <stdbool.h>
#include <sys/param.h>

#include "base/clock.h"

#define REVIEW_PERIOD (2 * MILLISECOND)
#define WAITING_LEAST 8
/* Less than the CPU time of the smallest request. */
#define PER_CLIENT 8
/* More than the proxy can answer. */
#define KEYS_PER_MICROSECOND 3

void poll_delay_note_turn(struct poll_delay *delay, int64_t now, uint64_t reads, unsigned waiting)
{
    if (waiting > delay->most_waiting)
        delay->most_waiting = waiting;
    int64_t period = now - delay->since;
    if (period < REVIEW_PERIOD)
        return;
    int64_t length = PER_CLIENT * (int64_t)delay->most_waiting;
    if (length > POLL_DELAY_MAX)
        length = POLL_DELAY_MAX;
    /* A delay that brings less than one read is only one more wake-up. */
    int64_t gathered = length * (int64_t)(reads - delay->reads_before);
    bool is_worthwhile = delay->most_waiting >= WAITING_LEAST && gathered >= period;
    *delay = (struct poll_delay){
        .length = is_worthwhile ? length : 0, .since = now, .reads_before = reads};
}

int64_t poll_delay_length(const struct poll_delay *delay, unsigned keys)
{
    return MAX(delay->length, MIN(keys / KEYS_PER_MICROSECOND, POLL_DELAY_MAX));
}
