/* The threads that serve clients. They share nothing on a request's way through, and the control
 * thread talks to them by letter. The control thread only, except where it says otherwise. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "client/guesses.h"
#include "client/host.h"
#include "client/sampler.h"
#include "copies/router.h"
#include "net/mailbox.h"
#include "worker/memory_limit.h"
#include "worker/poll_delay.h"
#include "zones/zones.h"

struct parcel;
struct tls_profile;

/* What the workers do for an upgrade. */
enum workers_order {
    ORDER_SERVE,
    ORDER_CLOSE_TLS, /* each TLS client is answered and closed */
    ORDER_PAUSE,     /* no request starts */
    ORDER_COUNT,
};

/* Its own thread only, but for the last five fields. */
struct worker {
    struct loop loop;
    struct router router;
    struct zones zones;
    struct client_host host;
    struct memory_limit memory;
    struct poll_delay poll_delay;
    bool is_retiring; /* the control thread has yet to hear that its clients are gone */
    bool is_stopping;
    unsigned order; /* the latest that it has seen */
    pthread_t thread;

    struct workers *workers;
    struct mailbox *mailbox;
    struct {
        struct envelope install, settle, retire, roll_call, nudge, stop;
    } envelopes;
    _Atomic unsigned calls_missed;
    _Atomic unsigned fulfilled; /* the latest order that it has carried out */
};

/* What the control thread waits for every thread to report. */
enum workers_report {
    WORKERS_INSTALLED = ROUTER_INSTALLED,
    WORKERS_DRAINED = ROUTER_DRAINED,
    WORKERS_SETTLED = ROUTER_SETTLED,
    WORKERS_COMPLAINT = ROUTER_COMPLAINT, /* this one comes from any one of them */
    WORKERS_RETIRED,                      /* it has no client left */
    WORKERS_REPORT_COUNT,
};

struct workers {
    /* Any thread. */
    struct worker **threads;
    unsigned count;
    int64_t started;
    int64_t started_unix;
    _Atomic size_t buffered; /* see memory_limit.h */
    _Atomic uint64_t accepted;
    _Atomic uint64_t rejected;
    _Atomic unsigned order; /* a workers_order, plus ORDER_COUNT for each earlier one */
    struct stats_book book;
    struct guesses guesses;
    struct write_marks *write_marks;
    struct miss_table *misses;
    struct journal_budget journals;
    struct router_group group;
    struct mailbox *mailbox;
    struct envelope (*reports)[WORKERS_REPORT_COUNT]; /* by router, then by kind */

    struct router router; /* the control thread's own, numbered after the others */
    struct zones zones;
    struct event *roll_timer;
    unsigned running;
    bool withholds; /* the router's snapshot from the workers */
    unsigned awaited[WORKERS_REPORT_COUNT];
    void (*on_report)(void *context, enum workers_report report);
    void *context;
};

/* `on_report` runs on `loop` once all threads have made a report. Returns NULL, with errno set,
 * when out of descriptors. */
struct workers *workers_new(struct loop *loop, unsigned count,
                            void (*on_report)(void *context, enum workers_report report),
                            void *context);
/* Starts the threads. Returns false, with errno set, if one cannot be started. */
bool workers_start(struct workers *workers);
/* Stops the threads and closes every connection, which fails every call. With `parcels`, plain
 * clients are written to that instead. */
void workers_stop(struct workers *workers, FILE *parcels);
/* After workers_stop, and after every server has been released. */
void workers_free(struct workers *workers);

/* Waits once, and does all that is then ready. Its thread does nothing else. */
void worker_turn(struct worker *worker);

/* Only while workers_are_settled. `snapshot` has to live until the next one has settled. */
void workers_install(struct workers *workers, struct snapshot *snapshot);
bool workers_are_settled(const struct workers *workers);
/* Whether every worker has answered within the last few seconds. */
bool workers_are_turning(const struct workers *workers);
/* Takes `socket`, for the worker with the fewest clients. `tls` is NULL for plain text. */
void workers_adopt(struct workers *workers, int socket, int listener, struct tls_profile *tls);
/* They answer what their clients have sent, close them, and report WORKERS_RETIRED. */
void workers_retire(struct workers *workers);

/* A sampler is the worker's from the first of these until `on_stopped` runs. */
void worker_start_sampler(struct worker *worker, struct sampler *sampler);
void worker_stop_sampler(struct worker *worker, struct sampler *sampler,
                         void (*on_stopped)(void *context), void *context);

/* Any thread. */
unsigned workers_router_count(const struct workers *workers);
size_t workers_client_count(const struct workers *workers);
/* Has each look again at what its clients wait for, and at the memory limit. */
void workers_nudge(struct workers *workers);

/* The next workers_install reaches only the control thread's router, until workers_release. That is
 * harmless at other times. */
void workers_withhold(struct workers *workers);
void workers_release(struct workers *workers);

/* Unless it is ORDER_SERVE, background jobs rest too. */
void workers_order(struct workers *workers, enum workers_order order);
bool workers_have_obeyed(const struct workers *workers);
/* Like workers_adopt. Takes `parcel`. */
void workers_adopt_parcel(struct workers *workers, struct parcel *parcel);
