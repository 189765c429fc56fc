#include "proxy/worker.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "net/linger.h"
#include "net/mailbox.h"
#include "proxy/client.h"
#include "proxy/crew.h"
#include "route/routing.h"

/* In microseconds. A shorter pause would cost more than it lasts. */
#define PAUSE_LEAST 15

void worker_turn(struct worker *worker)
{
    loop_turn(&worker->loop);
    budget_review(worker);
    if (worker->router.owes_drained)
        router_review(&worker->router);
    if (worker->is_retiring && list_is_empty(&worker->clients) &&
        list_is_empty(&worker->lingering)) {
        worker->is_retiring = false;
        crew_report(&worker->router, CREW_RETIRED);
    }
}

static void keep_stride(struct worker *worker)
{
    int64_t began = loop_now(&worker->loop);
    stride_note_turn(&worker->stride, began, worker->loop.reads, worker->windows.waiting);
    if (worker->stride.length == 0)
        return;
    int64_t rest = began + worker->stride.length - clock_now();
    if (rest >= PAUSE_LEAST)
        nanosleep(&(struct timespec){.tv_nsec = rest * 1000}, NULL);
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), "mcring-worker");
    alloc_let_openssl_fail();
    /* By default the kernel may lengthen each pause by 50 microseconds. */
    prctl(PR_SET_TIMERSLACK, 1000UL);
    while (!worker->is_stopping) {
        worker_turn(worker);
        keep_stride(worker);
    }
    return NULL;
}

struct worker *worker_new(struct crew *crew)
{
    struct worker *worker = must_calloc(1, sizeof *worker);
    if (!loop_init(&worker->loop)) {
        free(worker);
        return NULL;
    }
    worker->crew = crew;
    budget_init(worker);
    list_init(&worker->windows.samplers);
    list_init(&worker->clients);
    list_init(&worker->lingering);
    worker->mailbox = mailbox_new(&worker->loop, worker);
    router_init(&worker->router, &worker->loop, worker->mailbox, crew, crew->worker_count);
    if (!worker->mailbox) {
        worker_free(worker);
        return NULL;
    }
    return worker;
}

int worker_start(struct worker *worker)
{
    return pthread_create(&worker->thread, NULL, run, worker);
}

void worker_free(struct worker *worker)
{
    LIST_EACH (link, &worker->clients)
        client_close(CONTAINER_OF(link, struct client, link));
    router_fini(&worker->router);
    LIST_EACH (link, &worker->clients)
        client_free(CONTAINER_OF(link, struct client, link));
    linger_abandon(&worker->lingering);
    budget_fini(worker);
    if (worker->mailbox)
        mailbox_free(worker->mailbox);
    loop_fini(&worker->loop);
    free(worker);
}

static void on_stop(void *owner, const struct letter *letter)
{
    (void)letter;
    ((struct worker *)owner)->is_stopping = true;
}

void worker_stop(struct worker *worker)
{
    mailbox_post(worker->mailbox, &worker->envelopes.stop, (struct letter){.deliver = on_stop});
    pthread_join(worker->thread, NULL);
}

struct adoption {
    struct envelope envelope;
    int socket;
    int listener;
    struct tls_profile *tls;
};

static void refuse(struct worker *worker, int socket)
{
    LOG_LIMITED(LOG_ERROR, "refused a client: out of memory");
    close(socket);
    atomic_fetch_sub(&worker->client_count, 1);
}

static void on_adopt(void *owner, const struct letter *letter)
{
    struct adoption *adoption = letter->pointer;
    if (!client_start(owner, adoption->socket, adoption->listener, adoption->tls))
        refuse(owner, adoption->socket);
    tls_profile_release(adoption->tls);
    free(adoption);
}

void worker_adopt(struct worker *worker, int socket, int listener, struct tls_profile *tls)
{
    atomic_fetch_add(&worker->client_count, 1);
    struct adoption *adoption = malloc(sizeof *adoption);
    if (!adoption) {
        refuse(worker, socket);
        return;
    }
    *adoption =
        (struct adoption){.socket = socket, .listener = listener, .tls = tls_profile_retain(tls)};
    mailbox_post(worker->mailbox, &adoption->envelope,
                 (struct letter){.deliver = on_adopt, .pointer = adoption});
}

static void on_install(void *owner, const struct letter *letter)
{
    struct worker *worker = owner;
    struct routing *routing = letter->pointer;
    router_install(&worker->router, routing);
    LIST_EACH (link, &worker->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (view_listener_pool(&routing->view, client->listener) == VIEW_POOL_GONE)
            client_retire(client);
    }
    budget_enforce(worker);
}

void worker_install(struct worker *worker, struct routing *routing)
{
    mailbox_post(worker->mailbox, &worker->envelopes.install,
                 (struct letter){.deliver = on_install, .pointer = routing});
}

static void on_settle(void *owner, const struct letter *letter)
{
    (void)letter;
    struct worker *worker = owner;
    router_settle(&worker->router);
}

void worker_settle(struct worker *worker)
{
    mailbox_post(worker->mailbox, &worker->envelopes.settle, (struct letter){.deliver = on_settle});
}

static void on_retire(void *owner, const struct letter *letter)
{
    (void)letter;
    struct worker *worker = owner;
    worker->is_retiring = true;
    LIST_EACH (link, &worker->clients)
        client_retire(CONTAINER_OF(link, struct client, link));
}

void worker_retire(struct worker *worker)
{
    mailbox_post(worker->mailbox, &worker->envelopes.retire, (struct letter){.deliver = on_retire});
}

static void on_roll_call(void *owner, const struct letter *letter)
{
    (void)letter;
    ((struct worker *)owner)->calls_missed = 0;
}

void worker_call_roll(struct worker *worker)
{
    if (atomic_fetch_add(&worker->calls_missed, 1) == 0)
        mailbox_post(worker->mailbox, &worker->envelopes.roll_call,
                     (struct letter){.deliver = on_roll_call});
}

static void on_nudge(void *owner, const struct letter *letter)
{
    (void)letter;
    struct worker *worker = owner;
    router_wake(&worker->router);
    budget_enforce(worker);
}

void worker_nudge(struct worker *worker)
{
    mailbox_post(worker->mailbox, &worker->envelopes.nudge, (struct letter){.deliver = on_nudge});
}
