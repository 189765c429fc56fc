#include "proxy/crew.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "net/mailbox.h"
#include "proxy/worker.h"

#define ROLL_PERIOD SECOND
#define CALLS_MISSED_MAX 3

static void tell_all(struct crew *crew, void (*tell)(struct worker *worker))
{
    for (unsigned i = 0; i < crew->worker_count; i++)
        tell(crew->workers[i]);
}

static void on_roll_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct crew *crew = argument;
    tell_all(crew, worker_call_roll);
    loop_set_timer(crew->roll_timer, ROLL_PERIOD);
}

bool crew_is_turning(const struct crew *crew)
{
    for (unsigned i = 0; i < crew->worker_count; i++) {
        if (crew->workers[i]->calls_missed > CALLS_MISSED_MAX)
            return false;
    }
    return true;
}

/* Returns 0 or an errno. */
static int hire(struct crew *crew, struct loop *loop, unsigned worker_count)
{
    crew->mailbox = mailbox_new(loop, crew);
    router_init(&crew->router, loop, crew->mailbox, crew, worker_count);
    if (!crew->mailbox)
        return errno;
    for (; crew->worker_count < worker_count; crew->worker_count++) {
        crew->workers[crew->worker_count] = worker_new(crew);
        if (!crew->workers[crew->worker_count])
            return errno;
    }
    for (; crew->running < worker_count; crew->running++) {
        int error = worker_start(crew->workers[crew->running]);
        if (error != 0)
            return error;
    }
    return 0;
}

struct crew *crew_new(struct loop *loop, unsigned worker_count,
                      void (*on_report)(void *context, enum crew_report report), void *context)
{
    struct crew *crew = must_calloc(1, sizeof *crew);
    crew->workers = must_calloc(worker_count, sizeof(struct worker *));
    crew->reports = must_calloc(worker_count + 1, sizeof *crew->reports);
    crew->locks = key_locks_new();
    tally_book_init(&crew->book, worker_count + 1);
    crew->started = clock_now();
    crew->on_report = on_report;
    crew->context = context;
    crew->roll_timer = must(evtimer_new(loop->base, on_roll_timer, crew));
    loop_set_timer(crew->roll_timer, ROLL_PERIOD);
    int error = hire(crew, loop, worker_count);
    if (error != 0) {
        crew_stop(crew);
        crew_free(crew);
        errno = error;
        return NULL;
    }
    return crew;
}

void crew_stop(struct crew *crew)
{
    /* Workers write to each other's mailboxes, so none is freed until all have stopped. */
    for (unsigned i = 0; i < crew->running; i++)
        worker_stop(crew->workers[i]);
    key_locks_close(crew->locks);
    for (unsigned i = 0; i < crew->worker_count; i++)
        worker_free(crew->workers[i]);
    router_fini(&crew->router);
}

void crew_free(struct crew *crew)
{
    key_locks_free(crew->locks);
    if (crew->mailbox)
        mailbox_free(crew->mailbox);
    event_free(crew->roll_timer);
    tally_book_fini(&crew->book);
    free(crew->reports);
    free(crew->workers);
    free(crew);
}

void crew_install(struct crew *crew, struct routing *routing)
{
    crew->awaited[CREW_INSTALLED] = crew_router_count(crew);
    crew->awaited[CREW_DRAINED] = crew_router_count(crew);
    crew->awaited[CREW_SETTLED] = crew_router_count(crew);
    crew->journals.limit = routing->config->limits.journal;
    router_install(&crew->router, routing);
    for (unsigned i = 0; i < crew->worker_count; i++)
        worker_install(crew->workers[i], routing);
}

bool crew_is_settled(const struct crew *crew)
{
    return crew->awaited[CREW_SETTLED] == 0;
}

void crew_adopt(struct crew *crew, int socket, int listener, struct tls_profile *tls)
{
    struct worker *idlest = crew->workers[0];
    for (unsigned i = 1; i < crew->worker_count; i++) {
        if (atomic_load(&crew->workers[i]->client_count) < atomic_load(&idlest->client_count))
            idlest = crew->workers[i];
    }
    counter_add(&crew->accepted, 1);
    worker_adopt(idlest, socket, listener, tls);
}

void crew_retire(struct crew *crew)
{
    crew->awaited[CREW_RETIRED] = crew->worker_count;
    tell_all(crew, worker_retire);
}

unsigned crew_router_count(const struct crew *crew)
{
    return crew->worker_count + 1;
}

size_t crew_client_count(const struct crew *crew)
{
    size_t count = 0;
    for (unsigned i = 0; i < crew->worker_count; i++)
        count += atomic_load(&crew->workers[i]->client_count);
    return count;
}

void crew_nudge(struct crew *crew)
{
    tell_all(crew, worker_nudge);
}

static void on_report_letter(void *owner, const struct letter *letter)
{
    struct crew *crew = owner;
    enum crew_report report = (enum crew_report)letter->number;
    if (report != CREW_COMPLAINT && --crew->awaited[report] > 0)
        return;
    if (report == CREW_DRAINED) {
        tell_all(crew, worker_settle);
        router_settle(&crew->router);
    }
    crew->on_report(crew->context, report);
}

void crew_report(const struct router *router, enum crew_report report)
{
    struct crew *crew = router->crew;
    mailbox_post(crew->mailbox, &crew->reports[router->number][report],
                 (struct letter){.deliver = on_report_letter, .number = report});
}
