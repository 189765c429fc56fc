#include "upkeep/chore.h"

#include <event2/event.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "proxy/router.h"

/* Each errand of a chore with a rate may hold a value, and clients wait behind its calls. */
#define IN_FLIGHT_MAX 256
#define IN_FLIGHT_PACED 32
/* How far a chore with a rate may catch up after a delay. */
#define ARREARS_MAX (8 * MILLISECOND)
/* It starts this long's worth of keys at once. More cost less CPU, and hold clients up longer. */
#define BURST (MILLISECOND / 4)
#define SKIPS_IN_A_TURN 4096

struct job {
    struct call call;
    struct chore *chore;
};

static void wake(struct chore *chore)
{
    loop_defer(chore->router->loop, PHASE_CLIENTS, &chore->task);
}

static void finish_job(struct call *call, const struct reply *reply)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct chore *chore = job->chore;
    chore->failures += !reply;
    chore->in_flight--;
    if (chore->on_reply)
        chore->on_reply(chore, call->key, reply);
    heap_put(&chore->router->loop->heap, job, sizeof *job);
    wake(chore);
}

/* Returns false if the key has to wait. */
static bool start_next(struct chore *chore)
{
    size_t offset = chore->offset;
    struct heap *heap = &chore->router->loop->heap;
    struct slice key = key_batch_next(&chore->keys, &chore->offset);
    struct job *job = heap_get(heap, sizeof *job);
    enum chore_start result = CHORE_FAILED;
    if (job) {
        *job = (struct job){{.finish = finish_job, .key = key}, chore};
        result = chore->start(chore, &job->call);
    }
    chore->failures += result == CHORE_FAILED;
    if (result == CHORE_STARTED) {
        chore->in_flight++;
        chore->next_due += chore->rate > 0 ? SECOND / chore->rate : 0;
    } else if (job) {
        heap_put(heap, job, sizeof *job);
    }
    if (result == CHORE_WAITS)
        chore->offset = offset;
    else
        chore->started++;
    return result != CHORE_WAITS;
}

/* Returns how long to wait before starting more keys, or 0 to wait for a reply. */
static int64_t start_some(struct chore *chore, int64_t now)
{
    if (chore->router->previous)
        return MILLISECOND;
    if (chore->next_due > now)
        return chore->next_due - now;
    if (chore->next_due < now - ARREARS_MAX)
        chore->next_due = now - ARREARS_MAX;
    int64_t burst_end = chore->next_due + BURST;
    unsigned most = chore->rate > 0 ? IN_FLIGHT_PACED : IN_FLIGHT_MAX;
    for (unsigned count = 0; chore->offset < chore->keys.size && chore->in_flight < most; count++) {
        if (chore->next_due >= burst_end || count == SKIPS_IN_A_TURN)
            return chore->next_due - now > BURST / 2 ? chore->next_due - now : BURST / 2;
        if (!start_next(chore))
            return MILLISECOND;
    }
    return 0;
}

static void go_on(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    if (chore->offset < chore->keys.size) {
        int64_t wait = evtimer_pending(chore->timer, NULL)
                           ? 0
                           : start_some(chore, loop_now(chore->router->loop));
        if (wait > 0)
            loop_set_timer(chore->timer, wait);
        if (chore->offset < chore->keys.size)
            return;
    }
    if (chore->in_flight > 0)
        return;
    evtimer_del(chore->timer);
    key_batch_clear(&chore->keys);
    chore->on_end(chore);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    wake(argument);
}

void chore_init(struct chore *chore, struct router *router)
{
    chore->router = router;
    task_init(&chore->task, go_on);
    chore->timer = must(evtimer_new(router->loop->base, on_timer, chore));
}

void chore_fini(struct chore *chore)
{
    task_cancel(&chore->task);
    event_free(chore->timer);
    key_batch_clear(&chore->keys);
}

void chore_run(struct chore *chore)
{
    chore->failures = 0;
    chore->started = 0;
    chore->offset = 0;
    wake(chore);
}
