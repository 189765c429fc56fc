/* One request to one server, over the proxy's own streams and TLS, with its reply taken a line at
 * a time. It blocks. Any thread. */
#pragma once

#include "base/address.h"
#include "base/slice.h"

struct tls_profile;

enum inquiry_result {
    INQUIRY_DONE,   /* `on_line` had enough */
    INQUIRY_CLOSED, /* before that */
    INQUIRY_SILENT,
    INQUIRY_FAILED,
};

struct inquiry {
    const struct socket_address *target;
    const struct tls_profile *tls; /* or NULL */
    const char *request;
    int64_t patience; /* for connecting, and then for each line */
    /* Gets a line without its ending, or the start of an endless one. Returns true for another. */
    bool (*on_line)(void *context, const char *line);
    void *context;
};

/* After INQUIRY_FAILED, `problem` says why, and the caller frees it. */
enum inquiry_result inquiry_run(const struct inquiry *inquiry, char **problem);
