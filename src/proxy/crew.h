/* The workers together, and the little that they share. The control thread only, except where it
 * says otherwise. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "net/mailbox.h"
#include "proxy/router.h"
#include "route/journal.h"
#include "route/tally.h"

struct loop;
struct routing;
struct tls_profile;

/* What the crew waits for every worker to report. */
enum crew_report {
    CREW_INSTALLED, /* it routes by the latest routing */
    CREW_DRAINED,   /* its calls under the one before have finished */
    CREW_SETTLED,   /* it has let go of that one */
    CREW_RETIRED,   /* it has no client left */
    CREW_REPORT_COUNT,
    CREW_COMPLAINT, /* from any one of them: see `complaints` in route/server.h */
};

struct crew {
    /* Any thread. */
    struct worker **workers;
    unsigned worker_count;
    int64_t started;
    _Atomic size_t buffered; /* see budget.h */
    _Atomic uint64_t accepted;
    _Atomic uint64_t rejected;
    struct tally_book book;
    struct journal_budget journals;
    struct key_locks *locks;
    struct mailbox *mailbox;
    struct envelope (*reports)[CREW_COMPLAINT + 1]; /* by router, then by kind */

    struct router router; /* the control thread's own, numbered after the workers' */
    struct event *roll_timer;
    unsigned running;
    unsigned awaited[CREW_REPORT_COUNT];
    void (*on_report)(void *context, enum crew_report report);
    void *context;
};

/* Starts the workers. `on_report` runs on `loop` once all of them have made a report. Returns NULL,
 * with errno set, if they cannot be started. */
struct crew *crew_new(struct loop *loop, unsigned worker_count,
                      void (*on_report)(void *context, enum crew_report report), void *context);
/* Stops the workers and closes every connection, which fails every call. */
void crew_stop(struct crew *crew);
/* After crew_stop, and after every server has been released. */
void crew_free(struct crew *crew);

/* Only while crew_is_settled. `routing` has to live until the next one has settled. */
void crew_install(struct crew *crew, struct routing *routing);
bool crew_is_settled(const struct crew *crew);
/* Whether every worker has answered within the last few seconds. */
bool crew_is_turning(const struct crew *crew);
/* Takes `socket`, for the worker with the fewest clients. `tls` is NULL for plain text. */
void crew_adopt(struct crew *crew, int socket, int listener, struct tls_profile *tls);
void crew_retire(struct crew *crew);

/* Any thread. */
unsigned crew_router_count(const struct crew *crew);
size_t crew_client_count(const struct crew *crew);
void crew_nudge(struct crew *crew);
/* On that router's thread. */
void crew_report(const struct router *router, enum crew_report report);
