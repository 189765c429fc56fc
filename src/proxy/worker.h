/* A thread that serves clients. It shares nothing with the others on a request's way through. */
#pragma once

#include <pthread.h>

#include "net/loop.h"
#include "net/mailbox.h"
#include "proxy/budget.h"
#include "proxy/counters.h"
#include "proxy/reply_queue.h"
#include "proxy/router.h"
#include "proxy/stride.h"

struct crew;
struct tls_profile;

/* The worker's own thread only, except where it says otherwise. */
struct worker {
    struct loop loop;
    struct router router;
    struct budget budget;
    struct windows windows;
    struct stride stride;
    struct list clients;
    struct list lingering;
    bool is_retiring; /* the crew has yet to hear that its clients are gone */
    bool is_stopping;

    /* Any thread. */
    struct crew *crew;
    struct mailbox *mailbox;
    struct {
        struct envelope install, settle, retire, roll_call, nudge, stop;
    } envelopes;
    pthread_t thread;
    _Atomic size_t client_count;
    _Atomic unsigned calls_missed;
    struct counters counters;
};

/* Waits once, and does all that is then ready. Its thread does nothing else. */
void worker_turn(struct worker *worker);

/* The rest is for the crew, on the control thread. */

/* Returns NULL, with errno set, when out of descriptors. */
struct worker *worker_new(struct crew *crew);
/* Returns 0 or an errno. */
int worker_start(struct worker *worker);
/* Closes every connection, and waits for the thread to end. */
void worker_stop(struct worker *worker);
void worker_free(struct worker *worker);

/* Each of these posts a letter. */

/* Takes `socket`, and retains `tls`. */
void worker_adopt(struct worker *worker, int socket, int listener, struct tls_profile *tls);
/* It reports CREW_INSTALLED, then CREW_DRAINED. */
void worker_install(struct worker *worker, struct routing *routing);
/* It reports CREW_SETTLED. */
void worker_settle(struct worker *worker);
/* It answers what its clients have sent, closes them, and reports CREW_RETIRED. */
void worker_retire(struct worker *worker);
/* Counts a missed call, which the worker takes back if its loop is turning. */
void worker_call_roll(struct worker *worker);
/* Has it look again at what its clients wait for, and at the memory limit. Any thread. */
void worker_nudge(struct worker *worker);
