#include "proxy/pace.h"

#include "base/clock.h"

#define BUSY_FACTOR 3
/* The shortest round trip is forgotten after two of these, in case the path has changed. */
#define PERIOD (30 * SECOND)
#define WAIT_MAX (10 * MILLISECOND)
/* Neither a wait nor the usual round trip before it may take more than this part of the timeout. */
#define TIMEOUT_PARTS 10

void pace_sent(struct pace *pace, uint64_t offset, int64_t now)
{
    pace->batch_end = offset;
    if (pace->timed_end == 0) {
        pace->timed_end = offset;
        pace->timed_since = now;
    }
}

void pace_answered(struct pace *pace, uint64_t offset, int64_t now)
{
    if (pace->timed_end == 0 || offset < pace->timed_end)
        return;
    int64_t trip = now - pace->timed_since + 1;
    pace->timed_end = 0;
    pace->usual += (trip - pace->usual) / 8;
    if (now >= pace->period_end) {
        pace->period_end = now + PERIOD;
        pace->shortest[1] = pace->shortest[0] != 0 ? pace->shortest[0] : trip;
        pace->shortest[0] = trip;
    } else if (trip < pace->shortest[0]) {
        pace->shortest[0] = trip;
    }
}

static bool is_busy(const struct pace *pace)
{
    return pace->usual > BUSY_FACTOR * pace->shortest[0] ||
           pace->usual > BUSY_FACTOR * pace->shortest[1];
}

bool pace_prefers_waiting(const struct pace *pace, uint64_t sent, int64_t timeout)
{
    /* Anywhere but at the end of a batch, the socket may have stopped inside a request. memcached
     * then answers nothing, not even the requests before that one, until it has the rest. */
    return sent == pace->batch_end && is_busy(pace) && pace->usual * TIMEOUT_PARTS < timeout;
}

int64_t pace_longest_wait(int64_t timeout)
{
    return timeout / TIMEOUT_PARTS < WAIT_MAX ? timeout / TIMEOUT_PARTS : WAIT_MAX;
}

void pace_stop_waiting(struct pace *pace)
{
    pace->batch_end = 0;
}
