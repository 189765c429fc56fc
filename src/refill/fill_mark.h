/* The item by which a server of a zone tells every proxy whether it has its keys. A server without
 * one is incomplete, so a restart, a flush or an eviction errs on the safe side.
 *
 * Proxies of different releases read each other's, so its value is a stored format: the state's
 * name, then its four numbers in decimal, apart by spaces. More may follow. Any
 * thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"

#define FILL_MARK_SIZE_MAX 100
#define FILL_PROGRESS_MAX 1000

enum fill_state {
    FILL_NONE,
    FILL_FILLING, /* a proxy has claimed its refill */
    /* With these it is read. */
    FILL_TOPPING, /* a proxy has claimed the refill that was due */
    FILL_DUE,     /* it has been given keys whose earlier owner was lost */
    FILL_GAP,     /* its refill could not list every source */
    FILL_COMPLETE,
    FILL_STATE_COUNT,
};

struct fill_mark {
    enum fill_state state;
    uint64_t number;   /* that of a claim's refill, or the Unix time of one that left keys out */
    uint64_t progress; /* of a claim */
    uint64_t
        placement; /* a hash of its zone's servers, which decide the keys that it should have */
    uint64_t flush_due; /* see struct server */
};

static inline bool fill_mark_is_claim(struct fill_mark mark)
{
    return mark.state == FILL_FILLING || mark.state == FILL_TOPPING;
}

/* A value that it cannot read gives FILL_NONE. */
struct fill_mark fill_mark_parse(struct slice value);
struct slice fill_mark_format(char text[FILL_MARK_SIZE_MAX], struct fill_mark mark);
