#include "proxy/pace.h"

#include "base/clock.h"

#define BUSY_FACTOR 3
/* The shortest round trip is forgotten after two of these, in case the path has changed. */
#define PERIOD (30 * SECOND)

void pace_sent(struct pace *pace, uint64_t offset, int64_t now)
{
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

bool pace_prefers_waiting(const struct pace *pace)
{
    return pace->usual > BUSY_FACTOR * pace->shortest[0] ||
           pace->usual > BUSY_FACTOR * pace->shortest[1];
}
