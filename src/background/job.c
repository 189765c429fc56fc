#include "background/job.h"

#include <event2/event.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "copies/router.h"

/* Each key operation of a job with a rate may hold a value, and clients wait behind its calls. */
#define IN_FLIGHT_MAX 256
#define IN_FLIGHT_PACED 32
/* How far a job with a rate may catch up after a delay. */
#define ARREARS_MAX (8 * MILLISECOND)
/* It starts this long's worth of keys at once. More cost less CPU, and hold clients up longer. */
#define BURST (MILLISECOND / 4)
#define SKIPS_IN_A_TURN 4096

struct key_call {
    struct call call;
    struct job *job;
};

static void wake(struct job *job)
{
    loop_defer(job->router->loop, PHASE_CLIENTS, &job->task);
}

static void finish_key(struct call *call, const struct reply *reply)
{
    struct key_call *own = CONTAINER_OF(call, struct key_call, call);
    struct job *job = own->job;
    job->failures += !reply;
    job->in_flight--;
    job->router->job_keys--;
    if (job->on_reply)
        job->on_reply(job, call->key, reply);
    heap_put(&job->router->loop->heap, own, sizeof *own);
    wake(job);
}

/* Returns false if the key has to wait. */
static bool start_next(struct job *job)
{
    size_t offset = job->offset;
    struct heap *heap = &job->router->loop->heap;
    struct slice key = key_batch_next(&job->keys, &job->offset);
    struct key_call *own = heap_get(heap, sizeof *own);
    *own = (struct key_call){{.finish = finish_key, .key = key}, job};
    enum job_start result = job->start(job, &own->call);
    job->failures += result == JOB_FAILED;
    if (result == JOB_STARTED) {
        job->in_flight++;
        job->router->job_keys++;
        job->next_due += job->rate > 0 ? SECOND / job->rate : 0;
    } else {
        heap_put(heap, own, sizeof *own);
    }
    if (result == JOB_WAITS)
        job->offset = offset;
    else
        job->started++;
    return result != JOB_WAITS;
}

/* Returns how long to wait before starting more keys, or 0 to wait for a reply. */
static int64_t start_some(struct job *job, int64_t now)
{
    if (job->router->previous || job->router->holds_jobs)
        return MILLISECOND;
    if (job->next_due > now)
        return job->next_due - now;
    if (job->next_due < now - ARREARS_MAX)
        job->next_due = now - ARREARS_MAX;
    int64_t burst_end = job->next_due + BURST;
    unsigned most = job->rate > 0 ? IN_FLIGHT_PACED : IN_FLIGHT_MAX;
    for (unsigned count = 0; job->offset < job->keys.size && job->in_flight < most; count++) {
        if (job->next_due >= burst_end || count == SKIPS_IN_A_TURN)
            return job->next_due - now > BURST / 2 ? job->next_due - now : BURST / 2;
        if (!start_next(job))
            return MILLISECOND;
    }
    return 0;
}

static void go_on(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    if (job->offset < job->keys.size) {
        int64_t wait =
            evtimer_pending(job->timer, NULL) ? 0 : start_some(job, loop_now(job->router->loop));
        if (wait > 0)
            loop_set_timer(job->timer, wait);
        if (job->offset < job->keys.size)
            return;
    }
    if (job->in_flight > 0)
        return;
    evtimer_del(job->timer);
    key_batch_clear(&job->keys);
    job->on_end(job);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    wake(argument);
}

void job_init(struct job *job, struct router *router)
{
    job->router = router;
    task_init(&job->task, go_on);
    job->timer = must(evtimer_new(router->loop->base, on_timer, job));
}

void job_fini(struct job *job)
{
    task_cancel(&job->task);
    event_free(job->timer);
    key_batch_clear(&job->keys);
}

void job_run(struct job *job)
{
    job->failures = 0;
    job->started = 0;
    job->offset = 0;
    wake(job);
}
