/* Turns a client's input into calls to servers and replies of the proxy's own. The worker's thread
 * only. */
#pragma once

#include "client/session.h"

/* Where a client's input has got to. */
struct dispatch {
    size_t searched;  /* bytes at the front that are known to hold no line feed */
    uint64_t stop_at; /* no request starts at or after this offset */
    bool is_binary;   /* as its first byte showed */
    /* A get is sent a window of keys at a time. The rest stay at the front of the input. */
    const struct verb *get;
    size_t keys_size;
    int32_t exptime;
};

enum dispatch_result {
    DISPATCH_NEEDS_INPUT,
    DISPATCH_HELD, /* try again when replies have gone out, or when `resume` is run */
    DISPATCH_ENDED,
};

void dispatch_init(struct dispatch *dispatch);
/* Leaves `input` and the session's `skip` so that a new dispatch can go on from them. A get that
 * has begun goes on as a get of its remaining keys: this returns the start of that line, in `room`,
 * which has REQUEST_WRITE_MAX bytes. */
struct slice dispatch_wind_back(const struct dispatch *dispatch, struct session *session,
                                struct slice *input, char *room);
/* Starts as many requests as it may, and takes them off the front of `input`. */
enum dispatch_result dispatch_input(struct dispatch *dispatch, struct session *session,
                                    struct slice *input);
