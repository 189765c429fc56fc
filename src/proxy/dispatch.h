/* Turns a client's input into calls to servers and replies of the proxy's own. The worker's thread
 * only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

struct client;
struct verb;

/* Where a client's input has got to. */
struct dispatch {
    size_t skip;      /* bytes to pass over: a refused value, or the end of a get's line */
    size_t searched;  /* bytes at the front that are known to hold no line feed */
    size_t wanted;    /* the size of the request at the front, if it is known and unfinished */
    uint64_t stop_at; /* no request starts at or after this offset */
    bool is_flushing; /* a flush may wait for locks, and the next request must not overtake it */
    bool is_binary;   /* as its first byte showed */
    bool is_in_multi_get; /* the frame at the front came together with a quiet get before it */
    /* A get is sent a window of keys at a time. The rest stay at the front of the input. */
    const struct verb *get;
    size_t keys_size;
    int32_t exptime;
    int64_t get_started;
    bool is_get_refused; /* the server of some key cannot take it */
};

enum dispatch_result {
    DISPATCH_NEEDS_INPUT,
    DISPATCH_HELD, /* try again when replies have gone out, or when `resume` is run */
    DISPATCH_ENDED,
};

void dispatch_init(struct dispatch *dispatch);
/* Starts as many requests as it may, and takes them off the front of `input`. */
enum dispatch_result dispatch_input(struct client *client, struct slice *input);
