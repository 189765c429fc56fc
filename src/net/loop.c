#include "net/loop.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/tls.h"

static bool init(struct loop *loop, int flags)
{
    tls_init();
    struct event_config *config = must(event_config_new());
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV | flags);
    /* Without epoll, libevent would go on to poll, and exit for want of a descriptor. */
    event_config_require_features(config, EV_FEATURE_O1);
    *loop = (struct loop){.base = event_base_new_with_config(config)};
    event_config_free(config);
    if (!loop->base)
        return false;
    loop->scratch = must(malloc(LOOP_SCRATCH_SIZE));
    for (size_t i = 0; i < PHASE_COUNT; i++)
        list_init(&loop->tasks[i]);
    return true;
}

bool loop_init(struct loop *loop)
{
    return init(loop, 0);
}

bool loop_init_precise(struct loop *loop)
{
    return init(loop, EVENT_BASE_FLAG_PRECISE_TIMER);
}

void loop_fini(struct loop *loop)
{
    free(loop->inherited);
    event_base_free(loop->base);
    heap_trim(&loop->heap);
    free(loop->scratch);
}

static void run_phase(struct loop *loop, enum phase phase)
{
    struct list due;
    list_init(&due);
    list_take_all(&due, &loop->tasks[phase]);
    while (!list_is_empty(&due)) {
        struct task *task = CONTAINER_OF(due.next, struct task, link);
        task_cancel(task);
        task->run(task);
    }
}

void loop_turn(struct loop *loop)
{
    bool may_wait =
        list_is_empty(&loop->tasks[PHASE_SERVERS]) && list_is_empty(&loop->tasks[PHASE_CLIENTS]);
    loop->now = 0;
    event_base_loop(loop->base, may_wait ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
    run_phase(loop, PHASE_SERVERS);
    run_phase(loop, PHASE_CLIENTS);
    /* A client that had been held up may just have gone on. */
    run_phase(loop, PHASE_SERVERS);
}

int64_t loop_now(struct loop *loop)
{
    if (loop->now == 0)
        loop->now = clock_now();
    return loop->now;
}

void loop_set_timer(struct event *timer, int64_t delay)
{
    struct timeval after = clock_timeval(delay > 0 ? delay : 0);
    if (event_add(timer, &after) != 0)
        out_of_memory();
}

void loop_watch(struct event *event)
{
    if (event_add(event, NULL) != 0)
        out_of_memory();
}
