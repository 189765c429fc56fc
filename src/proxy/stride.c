#include "proxy/stride.h"

#include <stdbool.h>

#include "base/clock.h"

#define REVIEW_PERIOD (2 * MILLISECOND)
#define WAITING_LEAST 8
/* Less than the CPU time of the smallest request. */
#define PER_CLIENT 8

void stride_note_turn(struct stride *stride, int64_t now, uint64_t reads, unsigned waiting)
{
    if (waiting > stride->most_waiting)
        stride->most_waiting = waiting;
    int64_t period = now - stride->since;
    if (period < REVIEW_PERIOD)
        return;
    int64_t length = PER_CLIENT * (int64_t)stride->most_waiting;
    if (length > STRIDE_MAX)
        length = STRIDE_MAX;
    /* A stride that brings less than one read is only one more wake-up. */
    int64_t gathered = length * (int64_t)(reads - stride->reads_before);
    bool is_worthwhile = stride->most_waiting >= WAITING_LEAST && gathered >= period;
    *stride =
        (struct stride){.length = is_worthwhile ? length : 0, .since = now, .reads_before = reads};
}
