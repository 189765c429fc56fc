/* One request to one server, on a connection of its own, with the reply taken a line at a time.
 * The loop's thread only. */
#pragma once

#include "net/stream.h"
#include "net/tls_failure.h"

struct socket_address;

enum inquiry_result {
    INQUIRY_RUNNING,
    INQUIRY_DONE,   /* `on_line` had enough */
    INQUIRY_CLOSED, /* before that */
    INQUIRY_SILENT,
    INQUIRY_FAILED,
};

struct inquiry {
    /* The caller sets these. */
    const char *request;
    int64_t patience; /* for connecting, and then for each line */
    bool resets;      /* it hangs up with socket_abort */
    /* Gets a line without its ending, or at least METADUMP_LINE_MAX bytes of an endless one.
     * Returns true for another. */
    bool (*on_line)(void *context, struct slice line);
    /* Runs once the connection is closed, and never inside inquiry_start. May be NULL. */
    void (*on_end)(void *context);
    void *context;

    enum inquiry_result result;
    char problem[TLS_FAILURE_SIZE]; /* of the last three results */
    int error;                      /* the stream's, at the end */
    bool awaits_login;
    struct stream stream;
    struct event *timer;
};

void inquiry_init(struct inquiry *inquiry, struct loop *loop);
/* Hangs up, without calling `on_end`. */
void inquiry_fini(struct inquiry *inquiry);
/* `tls` may be NULL, and so may `login`, a request from protocol/login.h. If the server refuses
 * that, `on_line` gets the refusal and nothing else. An inquiry that has ended may be started
 * again. */
void inquiry_start(struct inquiry *inquiry, const struct socket_address *target,
                   const struct tls_profile *tls, const char *login);
/* Takes the lines that have arrived, for a caller whose loop no longer turns. */
void inquiry_read(struct inquiry *inquiry);

/* For a command: blocks until the end, on a loop of its own. It needs no inquiry_init. Any thread.
 */
enum inquiry_result inquiry_run(struct inquiry *inquiry, const struct socket_address *target,
                                const struct tls_profile *tls, const char *login);
