#include "worker/workers.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "client/client.h"
#include "client/key_watch.h"
#include "config/config.h"
#include "hot/hot_cache.h"
#include "hot/miss_table.h"
#include "hot/write_marks.h"
#include "net/linger.h"

#define ROLL_PERIOD SECOND
#define CALLS_MISSED_MAX 3
/* In microseconds. A shorter pause would cost more than it lasts. */
#define PAUSE_LEAST 15

/* Sends each worker the same letter, in the envelope that it has for those. */
#define TELL_ALL(workers, envelope, function, argument)                                            \
    for (unsigned i_ = 0; i_ < (workers)->count; i_++)                                             \
    mailbox_post((workers)->threads[i_]->mailbox, &(workers)->threads[i_]->envelopes.envelope,     \
                 (struct letter){.deliver = (function), .pointer = (argument)})

/* Reports to the control thread */

static void on_settle(void *recipient, const struct letter *letter)
{
    (void)letter;
    router_settle(&((struct worker *)recipient)->router);
}

static void on_report(void *recipient, const struct letter *letter)
{
    struct workers *workers = recipient;
    enum workers_report report = (enum workers_report)letter->number;
    if (report != WORKERS_COMPLAINT && --workers->awaited[report] > 0)
        return;
    if (report == WORKERS_DRAINED) {
        TELL_ALL(workers, settle, on_settle, NULL);
        router_settle(&workers->router);
    }
    workers->on_report(workers->context, report);
}

static void post_report(struct workers *workers, unsigned router, unsigned report)
{
    mailbox_post(workers->mailbox, &workers->reports[router][report],
                 (struct letter){.deliver = on_report, .number = (int)report});
}

static void on_router_report(const struct router *router, enum router_report report)
{
    post_report(CONTAINER_OF(router->group, struct workers, group), router->number, report);
}

/* A worker's life */

static void review_memory(struct client_host *host)
{
    struct worker *worker = CONTAINER_OF(host, struct worker, host);
    if (memory_limit_review(&worker->memory))
        workers_nudge(worker->workers);
}

static void get_totals(struct client_host *host, struct totals *totals)
{
    struct workers *workers = CONTAINER_OF(host, struct worker, host)->workers;
    *totals = (struct totals){
        .started = workers->started,
        .started_unix = workers->started_unix,
        .threads = workers->count,
        .clients = workers_client_count(workers),
        .accepted = counter_read(&workers->accepted),
        .rejected = counter_read(&workers->rejected),
        .buffered = workers->buffered,
    };
    for (unsigned i = 0; i < workers->count; i++)
        COUNTERS_ADD(&totals->counters, &workers->threads[i]->host.counters);
    stats_book_add_up(&workers->book, &totals->counters.poolless);
}

static struct worker *worker_new(struct workers *workers)
{
    struct worker *worker = must_calloc(1, sizeof *worker);
    if (!loop_init(&worker->loop)) {
        free(worker);
        return NULL;
    }
    worker->mailbox = mailbox_new(&worker->loop, worker);
    if (!worker->mailbox) {
        loop_fini(&worker->loop);
        free(worker);
        return NULL;
    }
    worker->workers = workers;
    worker->host = (struct client_host){
        .router = &worker->router, .on_input = review_memory, .get_totals = get_totals};
    worker->host.guesses = &workers->guesses;
    worker->host.write_marks = workers->write_marks;
    worker->host.misses = workers->misses;
    list_init(&worker->host.windows.samplers);
    list_init(&worker->host.clients);
    list_init(&worker->host.lingering);
    router_init(&worker->router, &worker->loop, worker->mailbox, &workers->group, workers->count);
    worker->router.serves_clients = true;
    zones_init(&worker->zones, &worker->router);
    return worker;
}

static void pack_clients(struct worker *worker, FILE *parcels)
{
    LIST_EACH (link, &worker->host.clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (client->state != CLIENT_CLOSED && !client->stream.tls && client->stream.error == 0)
            client_pack(client, parcels);
    }
    for (int socket; (socket = linger_take(&worker->host.lingering)) >= 0;)
        parcel_write_head(parcels, &(struct parcel){.socket = socket, .protocol = PARCEL_ENDED});
}

static void worker_free(struct worker *worker, FILE *parcels)
{
    if (parcels)
        pack_clients(worker, parcels);
    LIST_EACH (link, &worker->host.clients)
        client_close(CONTAINER_OF(link, struct client, link));
    router_fini(&worker->router);
    zones_fini(&worker->zones);
    LIST_EACH (link, &worker->host.clients)
        client_free(CONTAINER_OF(link, struct client, link));
    hot_cache_free(worker->host.hot_cache);
    linger_abandon(&worker->host.lingering);
    memory_limit_fini(&worker->memory);
    mailbox_free(worker->mailbox);
    loop_fini(&worker->loop);
    free(worker);
}

static bool has_fulfilled_order(const struct worker *worker)
{
    if (worker->order % ORDER_COUNT != ORDER_CLOSE_TLS)
        return !worker->host.is_paused || worker->host.windows.waiting == 0;
    LIST_EACH (link, &worker->host.clients) {
        if (CONTAINER_OF(link, struct client, link)->stream.tls)
            return false;
    }
    return true;
}

static void take_order(struct worker *worker)
{
    if (worker->order == worker->workers->order)
        return;
    worker->order = worker->workers->order;
    worker->host.is_paused = worker->order % ORDER_COUNT == ORDER_PAUSE;
    LIST_EACH (link, &worker->host.clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (worker->order % ORDER_COUNT == ORDER_CLOSE_TLS && client->stream.tls)
            client_retire(client);
        else if (worker->order % ORDER_COUNT == ORDER_SERVE)
            stream_wake(&client->stream);
    }
}

void worker_turn(struct worker *worker)
{
    loop_turn(&worker->loop);
    review_memory(&worker->host);
    if (worker->router.owes_drained)
        router_review(&worker->router);
    if (worker->order != atomic_load_explicit(&worker->fulfilled, memory_order_relaxed) &&
        has_fulfilled_order(worker))
        worker->fulfilled = worker->order;
    if (worker->is_retiring && list_is_empty(&worker->host.clients) &&
        list_is_empty(&worker->host.lingering)) {
        worker->is_retiring = false;
        post_report(worker->workers, worker->router.number, WORKERS_RETIRED);
    }
}

static void delay_next_turn(struct worker *worker)
{
    struct poll_delay *delay = &worker->poll_delay;
    int64_t began = loop_now(&worker->loop);
    poll_delay_note_turn(delay, began, worker->loop.reads, worker->host.windows.waiting);
    worker->host.is_busy = delay->length > 0;
    const struct windows *windows = &worker->host.windows;
    int64_t length = poll_delay_length(delay, windows->waiting == 1 ? windows->speculative : 0);
    int64_t rest = length > 0 ? began + length - clock_now() : 0;
    if (rest >= PAUSE_LEAST)
        nanosleep(&(struct timespec){.tv_nsec = rest * 1000}, NULL);
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), "mcring-worker");
    /* By default the kernel may lengthen each pause by 50 microseconds. */
    prctl(PR_SET_TIMERSLACK, 1000UL);
    while (!worker->is_stopping) {
        worker_turn(worker);
        delay_next_turn(worker);
    }
    return NULL;
}

/* Letters to the workers */

static void on_install(void *recipient, const struct letter *letter)
{
    struct worker *worker = recipient;
    struct snapshot *snapshot = letter->pointer;
    router_install(&worker->router, snapshot);
    bool begins_copies = key_watch_review(&worker->host);
    LIST_EACH (link, &worker->host.clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (begins_copies)
            key_watch_adopt(&worker->host, &client->session.replies);
        client_review_login(client);
        if (server_map_listener_pool(&snapshot->map, client->session.replies.listener) ==
            SERVER_MAP_POOL_GONE)
            client_retire(client);
    }
    memory_limit_enforce(&worker->memory);
}

void workers_install(struct workers *workers, struct snapshot *snapshot)
{
    workers->awaited[WORKERS_INSTALLED] = workers_router_count(workers);
    workers->awaited[WORKERS_DRAINED] = workers_router_count(workers);
    workers->awaited[WORKERS_SETTLED] = workers_router_count(workers);
    workers->journals.limit = snapshot->config->limits.journal;
    router_install(&workers->router, snapshot);
    if (!workers->withholds)
        TELL_ALL(workers, install, on_install, snapshot);
}

void workers_withhold(struct workers *workers)
{
    workers->withholds = true;
}

void workers_release(struct workers *workers)
{
    if (workers->withholds)
        TELL_ALL(workers, install, on_install, workers->router.current);
    workers->withholds = false;
}

bool workers_are_settled(const struct workers *workers)
{
    return workers->awaited[WORKERS_SETTLED] == 0;
}

struct adoption {
    struct envelope envelope;
    int socket;
    int listener;
    struct tls_profile *tls;
    struct parcel *parcel; /* in place of those, or NULL */
};

static void on_adopt(void *recipient, const struct letter *letter)
{
    struct client_host *host = &((struct worker *)recipient)->host;
    struct adoption *adoption = letter->pointer;
    if (adoption->parcel)
        client_unpack(host, adoption->parcel);
    else
        client_start(host, adoption->socket, adoption->listener, adoption->tls);
    struct client *client = CONTAINER_OF(host->clients.previous, struct client, link);
    if (server_map_listener_pool(&host->router->current->map, client->session.replies.listener) ==
        SERVER_MAP_POOL_GONE)
        client_retire(client);
    tls_profile_release(adoption->tls);
    free(adoption->parcel);
    free(adoption);
}

static void post_adoption(struct workers *workers, struct adoption wanted)
{
    struct worker *idlest = workers->threads[0];
    for (unsigned i = 1; i < workers->count; i++) {
        if (workers->threads[i]->host.client_count < idlest->host.client_count)
            idlest = workers->threads[i];
    }
    counter_add(&workers->accepted, 1);
    idlest->host.client_count++;
    struct adoption *adoption = must(malloc(sizeof *adoption));
    *adoption = wanted;
    mailbox_post(idlest->mailbox, &adoption->envelope,
                 (struct letter){.deliver = on_adopt, .pointer = adoption});
}

void workers_adopt(struct workers *workers, int socket, int listener, struct tls_profile *tls)
{
    /* Only the snapshot that is withheld knows a new listener. */
    if (workers->withholds &&
        server_map_listener_pool(&workers->router.previous->map, listener) == SERVER_MAP_POOL_GONE)
        workers_release(workers);
    post_adoption(
        workers,
        (struct adoption){.socket = socket, .listener = listener, .tls = tls_profile_retain(tls)});
}

void workers_adopt_parcel(struct workers *workers, struct parcel *parcel)
{
    post_adoption(workers, (struct adoption){.parcel = parcel});
}

static void on_retire(void *recipient, const struct letter *letter)
{
    (void)letter;
    struct worker *worker = recipient;
    worker->is_retiring = worker->host.is_retiring = true;
    router_wake(&worker->router);
    LIST_EACH (link, &worker->host.clients)
        client_retire(CONTAINER_OF(link, struct client, link));
}

void workers_retire(struct workers *workers)
{
    workers->awaited[WORKERS_RETIRED] = workers->count;
    workers->router.holds_jobs = true;
    TELL_ALL(workers, retire, on_retire, NULL);
}

static void on_nudge(void *recipient, const struct letter *letter)
{
    (void)letter;
    struct worker *worker = recipient;
    take_order(worker);
    router_wake(&worker->router);
    memory_limit_enforce(&worker->memory);
}

void workers_nudge(struct workers *workers)
{
    TELL_ALL(workers, nudge, on_nudge, NULL);
}

void workers_order(struct workers *workers, enum workers_order order)
{
    workers->order = (workers->order / ORDER_COUNT + 1) * ORDER_COUNT + order;
    workers->router.holds_jobs = order != ORDER_SERVE;
    workers_nudge(workers);
}

bool workers_have_obeyed(const struct workers *workers)
{
    for (unsigned i = 0; i < workers->count; i++) {
        if (workers->threads[i]->fulfilled != workers->order)
            return false;
    }
    return true;
}

static void wake_all(struct router_group *group)
{
    workers_nudge(CONTAINER_OF(group, struct workers, group));
}

static void on_roll_call(void *recipient, const struct letter *letter)
{
    (void)letter;
    ((struct worker *)recipient)->calls_missed = 0;
}

static void on_roll_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct workers *workers = argument;
    for (unsigned i = 0; i < workers->count; i++)
        workers->threads[i]->calls_missed++;
    TELL_ALL(workers, roll_call, on_roll_call, NULL);
    loop_set_timer(workers->roll_timer, ROLL_PERIOD);
}

bool workers_are_turning(const struct workers *workers)
{
    for (unsigned i = 0; i < workers->count; i++) {
        if (workers->threads[i]->calls_missed > CALLS_MISSED_MAX)
            return false;
    }
    return true;
}

static void on_start_sampler(void *recipient, const struct letter *letter)
{
    struct sampler *sampler = letter->pointer;
    sampler->started = clock_now();
    list_append(&((struct worker *)recipient)->host.windows.samplers, &sampler->link);
}

void worker_start_sampler(struct worker *worker, struct sampler *sampler)
{
    mailbox_post(worker->mailbox, &sampler->start,
                 (struct letter){.deliver = on_start_sampler, .pointer = sampler});
}

static void on_sampler_back(void *recipient, const struct letter *letter)
{
    (void)recipient;
    struct sampler *sampler = letter->pointer;
    sampler->on_stopped(sampler->context);
}

static void on_stop_sampler(void *recipient, const struct letter *letter)
{
    struct sampler *sampler = letter->pointer;
    list_remove(&sampler->link);
    sampler->picks.duration = clock_now() - sampler->started;
    mailbox_post(((struct worker *)recipient)->workers->mailbox, &sampler->stop,
                 (struct letter){.deliver = on_sampler_back, .pointer = sampler});
}

void worker_stop_sampler(struct worker *worker, struct sampler *sampler,
                         void (*on_stopped)(void *context), void *context)
{
    sampler->on_stopped = on_stopped;
    sampler->context = context;
    mailbox_post(worker->mailbox, &sampler->stop,
                 (struct letter){.deliver = on_stop_sampler, .pointer = sampler});
}

static void on_stop(void *recipient, const struct letter *letter)
{
    (void)letter;
    ((struct worker *)recipient)->is_stopping = true;
}

/* All of them together */

struct workers *workers_new(struct loop *loop, unsigned count,
                            void (*report)(void *context, enum workers_report report),
                            void *context)
{
    struct workers *workers = must_calloc(1, sizeof *workers);
    workers->threads = must_calloc(count, sizeof(struct worker *));
    workers->reports = must_calloc(count + 1, sizeof *workers->reports);
    workers->group = (struct router_group){.locks = key_locks_new(),
                                           .zone_locks = key_locks_new(),
                                           .notes = key_notes_new(),
                                           .report = on_router_report,
                                           .wake_all = wake_all,
                                           .agreement = {.permit = INT64_MAX, .leads = true}};
    workers->write_marks = write_marks_new();
    workers->misses = miss_table_new();
    stats_book_init(&workers->book, count + 1);
    workers->started = clock_now();
    workers->started_unix = time(NULL);
    workers->on_report = report;
    workers->context = context;
    workers->roll_timer = must(evtimer_new(loop->base, on_roll_timer, workers));
    loop_set_timer(workers->roll_timer, ROLL_PERIOD);
    workers->mailbox = mailbox_new(loop, workers);
    router_init(&workers->router, loop, workers->mailbox, &workers->group, count);
    zones_init(&workers->zones, &workers->router);
    for (struct worker *worker;
         workers->mailbox && workers->count < count && (worker = worker_new(workers));) {
        memory_limit_init(&worker->memory, &worker->host, &workers->buffered, count);
        workers->threads[workers->count++] = worker;
    }
    if (workers->count == count)
        return workers;
    int error = errno;
    workers_stop(workers, NULL);
    workers_free(workers);
    errno = error;
    return NULL;
}

bool workers_start(struct workers *workers)
{
    for (; workers->running < workers->count; workers->running++) {
        struct worker *worker = workers->threads[workers->running];
        errno = pthread_create(&worker->thread, NULL, run, worker);
        if (errno != 0)
            return false;
    }
    return true;
}

void workers_stop(struct workers *workers, FILE *parcels)
{
    /* Workers write to each other's mailboxes, so none is freed until all have stopped. */
    TELL_ALL(workers, stop, on_stop, NULL);
    for (unsigned i = 0; i < workers->running; i++)
        pthread_join(workers->threads[i]->thread, NULL);
    key_locks_close(workers->group.locks);
    key_locks_close(workers->group.zone_locks);
    for (unsigned i = 0; i < workers->count; i++)
        worker_free(workers->threads[i], parcels);
    router_fini(&workers->router);
    zones_fini(&workers->zones);
}

void workers_free(struct workers *workers)
{
    key_locks_free(workers->group.locks);
    key_locks_free(workers->group.zone_locks);
    free(workers->group.notes);
    free(workers->write_marks);
    miss_table_free(workers->misses);
    if (workers->mailbox)
        mailbox_free(workers->mailbox);
    event_free(workers->roll_timer);
    stats_book_fini(&workers->book);
    free(workers->reports);
    free(workers->threads);
    free(workers);
}

unsigned workers_router_count(const struct workers *workers)
{
    return workers->count + 1;
}

size_t workers_client_count(const struct workers *workers)
{
    size_t count = 0;
    for (unsigned i = 0; i < workers->count; i++)
        count += workers->threads[i]->host.client_count;
    return count;
}
