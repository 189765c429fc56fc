/* A background job. Runs a key operation for each key of a batch, a few at a time and at a limited
 * rate. It starts none while a change of snapshot is under way. The control thread only. */
#pragma once

#include "background/key_batch.h"
#include "net/loop.h"

struct call;
struct reply;
struct router;

enum job_start {
    JOB_STARTED,
    JOB_SKIPPED,
    JOB_FAILED,
    JOB_WAITS, /* the same key is offered again soon */
};

struct job {
    /* The caller sets these. `keys` may change only while the job is not running. */
    struct key_batch keys;
    unsigned rate; /* keys a second, or 0 for no limit */
    enum job_start (*start)(struct job *job, struct call *call);
    void (*on_reply)(struct job *job, struct slice key, const struct reply *reply); /* or NULL */
    /* Runs with `keys` emptied, never inside job_run. */
    void (*on_end)(struct job *job);

    size_t failures; /* in the latest run */
    size_t started;  /* keys of it so far, skipped ones included */
    struct router *router;
    size_t offset;
    unsigned in_flight;
    int64_t next_due;
    struct task task;
    struct event *timer;
};

void job_init(struct job *job, struct router *router);
/* None of its key operations may be in flight. */
void job_fini(struct job *job);
void job_run(struct job *job);
