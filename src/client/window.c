#include "client/window.h"

#include "base/clock.h"
#include "base/inlining.h"
#include "net/stream.h"
#include "server/stats.h"

#define SLOTS_MAX 1024
#define SLOTS_TIGHT 64
#define SPECULATIVE_MAX 4096
/* About how many bytes of replies a client may hold or await. */
#define ALLOWANCE_USUAL (4U << 20)
#define ALLOWANCE_TIGHT (256U << 10)
/* Past this, others would wait too long behind the values that a worker's servers owe. */
#define EXPECTED_MAX (32U << 20)
/* Any read may bring a value of memcached's default limit, whatever the client has had before.
 * This many of them, with an allowance, a request line and its buffers, stay under 64 MB. */
#define SAFE_MAX 52
#define VALUE_WORST (1U << 20)
/* What values are taken to weigh until a pool has had some. */
#define VALUE_FIRST_GUESS (256U << 10)
/* The rest of a reply, which also keeps an average above 0. */
#define VALUE_OVERHEAD 64
#define EXCESS_MAX (16U << 20)
#define WARINESS (60 * SECOND)

/* An `average` of 0 has had no value yet. */
static size_t blend(size_t average, size_t size)
{
    return average == 0 ? size + VALUE_OVERHEAD : (average * 15 + size + VALUE_OVERHEAD) / 16;
}

void window_teach(struct pool_stats *stats, size_t size)
{
    counter_set(&stats->value_size, blend(counter_read(&stats->value_size), size));
}

void window_seed(struct window *window, const struct pool_stats *stats, unsigned routers)
{
    size_t largest = 0;
    for (unsigned i = 0; i < routers; i++) {
        size_t size = counter_read(&stats[i].value_size);
        largest = size > largest ? size : largest;
    }
    window->value_size = largest > 0 ? largest : VALUE_FIRST_GUESS;
}

static bool is_tight(const struct window *window)
{
    return window->shared->is_tight || window->shared->expected > EXPECTED_MAX;
}

static size_t allowance_of(const struct window *window)
{
    return is_tight(window) ? ALLOWANCE_TIGHT : ALLOWANCE_USUAL;
}

static size_t held_by(const struct window *window)
{
    return window->early_bytes + window->copied_bytes + window->stream->output.size;
}

static unsigned reads_of(const struct window *window)
{
    return window->awaited[RESERVATION_SAFE] + window->awaited[RESERVATION_SPECULATIVE];
}

static inline bool has_room(const struct window *window, enum reservation reservation)
{
    size_t held = held_by(window);
    if (held >= allowance_of(window))
        return false;
    if (reservation == RESERVATION_PLACE ||
        (reservation == RESERVATION_SAFE && reads_of(window) == 0))
        return true;
    return held + (reads_of(window) + 1) * window->value_size <= allowance_of(window) &&
           (reservation != RESERVATION_SAFE ||
            window->awaited[RESERVATION_SAFE] + held / VALUE_WORST < SAFE_MAX);
}

ALWAYS_INLINE bool window_admits(const struct window *window, enum reservation reservation)
{
    if (reservation == RESERVATION_SPECULATIVE)
        return window->speculative_slots < SPECULATIVE_MAX && !is_tight(window) &&
               loop_now(window->stream->loop) >= window->wary_until &&
               has_room(window, reservation);
    unsigned others = window->slots - window->speculative_slots;
    return others < (is_tight(window) ? SLOTS_TIGHT : SLOTS_MAX) && has_room(window, reservation);
}

bool window_readmits(const struct window *window, bool is_first)
{
    return has_room(window, RESERVATION_SAFE) ||
           (is_first && window->stream->output.size < allowance_of(window));
}

bool window_awaits_little(const struct window *window)
{
    return reads_of(window) <= SAFE_MAX / 4;
}

bool window_runs_low(const struct window *window)
{
    return window_awaits_little(window) && window->slots <= SLOTS_MAX / 2;
}

ALWAYS_INLINE unsigned window_enter(struct window *window, enum reservation reservation)
{
    if (reservation == RESERVATION_PLACE)
        return 0;
    window->awaited[reservation]++;
    window->shared->speculative += reservation == RESERVATION_SPECULATIVE;
    window->shared->expected += window->value_size;
    return (unsigned)window->value_size;
}

ALWAYS_INLINE void window_leave(struct window *window, enum reservation reservation,
                                unsigned expected, size_t size)
{
    if (reservation == RESERVATION_PLACE)
        return;
    window->awaited[reservation]--;
    window->shared->speculative -= reservation == RESERVATION_SPECULATIVE;
    window->shared->expected -= expected;
    window->value_size = blend(window->has_had_values ? window->value_size : 0, size);
    window->has_had_values = true;
}

bool window_is_overrun(struct window *window, unsigned expected, size_t size)
{
    size_t usual = 2 * (size_t)expected;
    window->excess = window->excess + size > usual ? window->excess + size - usual : 0;
    size_t held = held_by(window) + size;
    size_t worst = held + (size_t)window->awaited[RESERVATION_SAFE] * VALUE_WORST;
    bool fits = held <= ALLOWANCE_USUAL ||
                (!window->shared->is_tight && worst <= ALLOWANCE_USUAL + SAFE_MAX * VALUE_WORST);
    if (fits && window->excess <= EXCESS_MAX)
        return false;
    window->excess = 0;
    window->wary_until = loop_now(window->stream->loop) + WARINESS;
    return true;
}
