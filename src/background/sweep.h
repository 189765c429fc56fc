/* Takes the keys that nobody asks for off their earlier owners, one server at a time: lists a
 * bounded batch of them, moves or deletes each, and repeats. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/counter.h"

struct router;
struct sweep;

struct sweep_callbacks {
    /* The server has no more keys of the handovers that began before that time. */
    void (*on_swept)(void *context, int endpoint, int64_t began_before);
    /* sweep_is_refused has become true for some server. */
    void (*on_refused)(void *context);
    void *context;
};

struct sweep *sweep_new(struct router *router, const struct sweep_callbacks *callbacks);
/* After the router has stopped. */
void sweep_free(struct sweep *sweep);

/* A snapshot has settled. */
void sweep_review(struct sweep *sweep);

enum sweep_state {
    SWEEP_WAITING,
    SWEEP_RUNNING,
    SWEEP_BUSY,    /* the server's crawler had another job */
    SWEEP_REFUSED, /* it is switched off */
    SWEEP_FAILED,
    SWEEP_OUT, /* the server is; only a status has this */
    SWEEP_STATE_COUNT,
};

extern const char *const sweep_state_names[SWEEP_STATE_COUNT];

struct sweep_progress {
    enum sweep_state state;
    uint64_t found; /* keys to take off the server, in all listings so far */
    uint64_t done;
};

/* Why a key that could have been moved was deleted. */
enum sweep_loss {
    SWEEP_LOSS_TIME,
    SWEEP_LOSS_ROOM,
    SWEEP_LOSS_COUNT,
};

extern const char *const sweep_loss_names[SWEEP_LOSS_COUNT];

struct sweep_totals {
    counter losses[SWEEP_LOSS_COUNT];
    int64_t progress_at; /* when it last dealt with a key, or 0 */
};

const struct sweep_totals *sweep_totals(const struct sweep *sweep);

/* For a server of the router's snapshot. */
struct sweep_progress sweep_progress(const struct sweep *sweep, int endpoint);
bool sweep_is_refused(const struct sweep *sweep, int endpoint);
