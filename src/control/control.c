#include "control/control.h"

#include <errno.h>
#include <event2/event.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "admin/admin.h"
#include "admin/control_socket.h"
#include "admin/share_cache.h"
#include "background/health.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "control/announcer.h"
#include "control/cpus.h"
#include "control/discovery.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "control/loader.h"
#include "control/notice.h"
#include "control/publisher.h"
#include "control/recorder.h"
#include "control/recovery.h"
#include "control/reload.h"
#include "control/upgrade.h"
#include "control/watch.h"
#include "net/loop.h"
#include "refill/roster.h"
#include "route/ring_set.h"
#include "worker/workers.h"

#define THREADS_AUTO_MAX 4
/* A little under the five seconds that the manual promises. */
#define DRAIN_MAX (4900 * MILLISECOND)

struct control {
    struct loop loop;
    struct workers *workers;
    struct listeners *listeners;
    struct admin *admin;
    struct control_socket *socket;
    struct status_source status_source;
    struct share_cache *shares;
    struct reload reload;
    struct announcer announcer;
    struct event *signals;
    struct event *drain_timer;
    struct recorder *recorder;
    struct recovery recovery;
    struct upgrade upgrade;
    bool is_retired; /* every client has gone */
    bool has_ended;
};

static bool listen_for_clients_and_admin(struct control *control, const struct config *config)
{
    struct log_errors *errors = &control->reload.errors;
    if (!admin_listen(control->admin, &config->admin, errors))
        return false;
    if (listeners_apply(control->listeners, config, true, errors))
        return true;
    const struct snapshot *snapshot = control->reload.publisher->snapshot;
    if (snapshot)
        admin_listen(control->admin, &snapshot->config->admin, errors);
    return false;
}

/* The clients that an upgrade has brought need a proxy, whichever sockets it lacks. */
static void listen_anyway(struct control *control, const struct config *config)
{
    struct log_errors *errors = &control->reload.errors;
    control_socket_conclude(control->socket,
                            control_socket_prepare(control->socket, &config->control, errors));
    admin_listen(control->admin, &config->admin, errors);
    listeners_apply(control->listeners, config, false, errors);
}

static bool listen_for(struct reload *reload, const struct config *config)
{
    struct control *control = CONTAINER_OF(reload, struct control, reload);
    if (recovery_is_upgrade(&control->recovery)) {
        listen_anyway(control, config);
        return true;
    }
    bool are_open = control_socket_prepare(control->socket, &config->control, &reload->errors) &&
                    listen_for_clients_and_admin(control, config);
    control_socket_conclude(control->socket, are_open);
    return are_open;
}

static void retire(struct control *control)
{
    struct cluster *cluster = control->reload.publisher->cluster;
    control->is_retired = true;
    if (!cluster)
        return;
    /* Leaving has a deadline of its own. */
    evtimer_del(control->drain_timer);
    cluster_leave(cluster);
}

static void on_workers_report(void *context, enum workers_report report)
{
    struct control *control = context;
    if (report == WORKERS_INSTALLED && recovery_is_upgrade(&control->recovery)) {
        recovery_adopt_clients(&control->recovery, control->reload.publisher);
        loop_watch(control->signals);
    }
    if (report == WORKERS_INSTALLED)
        announcer_speak(&control->announcer);
    publisher_hear(control->reload.publisher, report);
    if (report == WORKERS_RETIRED)
        retire(control);
    reload_advance(&control->reload);
}

static void on_drain_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct control *control = argument;
    log_line(LOG_WARNING, "closing %zu clients that have not finished",
             workers_client_count(control->workers));
    control->has_ended = !control->reload.publisher->cluster;
    retire(control);
}

static void on_signal(evutil_socket_t descriptor, short events, void *argument)
{
    (void)events;
    struct control *control = argument;
    struct signalfd_siginfo signal;
    if (read(descriptor, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP) {
        control->reload.is_wanted = true;
        reload_advance(&control->reload);
    } else if (signal.ssi_signo == SIGUSR2) {
        if (!control->announcer.history.is_draining)
            upgrade_start(&control->upgrade);
    } else if (control->announcer.history.is_draining) {
        control->has_ended = true;
    } else {
        upgrade_cancel(&control->upgrade);
        notice_stopping();
        control->announcer.history.is_draining = true;
        listeners_close(control->listeners);
        control_socket_close(control->socket);
        workers_retire(control->workers);
        loop_set_timer(control->drain_timer, DRAIN_MAX);
        log_line(LOG_INFO, "stopping: answering the requests in flight");
    }
}

static void on_libevent_message(int severity, const char *message)
{
    LOG_LIMITED(severity == EVENT_LOG_ERR ? LOG_ERROR : LOG_WARNING, "libevent: %s", message);
}

/* Returns a descriptor that delivers the signals, which every later thread has blocked. */
static int prepare_process(void)
{
    event_set_log_callback(on_libevent_message);

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);

    /* What one worker frees has to serve another, or limits.memory would hold for each alone. Left
     * to itself, glibc also raises the thresholds after one large free, and then keeps 64 MB. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);

    (void)signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

static unsigned count_threads(const struct config *config)
{
    unsigned cpus = cpus_available();
    if (config->threads > 0)
        return config->threads;
    return cpus < THREADS_AUTO_MAX ? cpus : THREADS_AUTO_MAX;
}

static struct status *gather_status(void *context)
{
    struct control *control = context;
    const struct publisher *publisher = control->reload.publisher;
    struct status_history *history = &control->announcer.history;
    history->lookups_failed = dns_cache_count_failures(control->reload.dns_cache);
    history->is_upgrading = control->upgrade.stage != UPGRADE_IDLE;
    history->state_dir = control->announcer.state_dir;
    history->state_problem = recorder_problem(control->recorder);
    struct status *status = status_new(control->workers, publisher->snapshot,
                                       publisher->handover_manager, publisher->roster, history);
    status->source = &control->status_source;
    status->shares = control->shares;
    status->cluster = publisher->cluster ? cluster_describe(publisher->cluster) : NULL;
    status->is_ready &= !publisher->cluster || cluster_is_ready(publisher->cluster);
    return status;
}

/* `mcring wait` has begun. Any check whose news admin/findings.c compares with `asked_at` is
 * started here. */
static void probe_afresh(void *context)
{
    struct control *control = context;
    dns_cache_ask_again(control->reload.dns_cache);
    health_probe_afresh(control->reload.publisher->health);
    roster_hurry(control->reload.publisher->roster);
}

static void look_at_members(void *context)
{
    cluster_look(((struct control *)context)->reload.publisher->cluster);
}

static bool vouch(void *context)
{
    return cluster_vouch(((struct control *)context)->reload.publisher->cluster);
}

static enum file_state check_file(void *context)
{
    const struct control *control = context;
    return reload_check_file(&control->reload);
}

static void assemble(struct control *control)
{
    struct loop *loop = &control->loop;
    struct reload *reload = &control->reload;
    control->listeners = listeners_new(loop, control->workers);
    control->status_source = (struct status_source){.gather = gather_status,
                                                    .probe_afresh = probe_afresh,
                                                    .check_file = check_file,
                                                    .look_at_members = look_at_members,
                                                    .vouch = vouch,
                                                    .context = control};
    control->shares = share_cache_new();
    control->admin = admin_new(loop, gather_status, control);
    control->socket = control_socket_new(loop, control->workers, &control->status_source);
    control->drain_timer = must(evtimer_new(loop->base, on_drain_timer, control));
    control->announcer.history.started = time(NULL);
    reload->loop = loop;
    reload->dns_cache = dns_cache_new(loop, reload_advance, reload);
    reload->discovery = discovery_new(loop, reload->dns_cache, reload_advance, reload);
    reload->publisher = publisher_new(control->workers, control->listeners, reload->dns_cache,
                                      reload_advance, reload);
    reload->announcer = &control->announcer;
    reload->listen = listen_for;
    control->upgrade.reload = reload;
    upgrade_init(&control->upgrade);
}

/* Returns false if the state's folder cannot be had. */
static bool recover(struct control *control, struct ring_set *ring_set)
{
    struct publisher *publisher = control->reload.publisher;
    const char *path = ring_set_config(ring_set)->state_dir;
    control->recorder = recorder_new(&control->loop, path, publisher);
    control->announcer.state_dir = path ? must(strdup(path)) : NULL;
    publisher->recorder = control->upgrade.recorder = control->recorder;
    if (!recovery_is_upgrade(&control->recovery) && !recorder_can_start(control->recorder))
        return false;
    recovery_begin(&control->recovery, &control->loop, control->announcer.source, ring_set,
                   publisher, control->recorder);
    if (ring_set_config(ring_set)->cluster.name)
        publisher_join(publisher, ring_set_config(ring_set));
    return true;
}

static bool is_over(const struct control *control)
{
    const struct cluster *cluster = control->reload.publisher->cluster;
    return control->has_ended || control->reload.has_failed_start ||
           control->upgrade.stage == UPGRADE_READY ||
           (control->is_retired &&
            (cluster ? cluster_has_left(cluster) : control->workers->router.job_keys == 0));
}

/* Returns only if no program can be run. */
static void replace_program(struct control *control)
{
    json_t *sockets = listeners_sockets(control->listeners);
    int others[] = {admin_socket(control->admin), control_socket_number(control->socket)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (others[i] >= 0)
            json_array_append_new(sockets, must(json_integer(others[i])));
    }
    json_t *document = recorder_describe_end(control->recorder);
    const struct cluster *cluster = control->reload.publisher->cluster;
    if (cluster)
        json_object_set_new(document, "membership", cluster_save(cluster));
    upgrade_exec(&control->upgrade, document, sockets);
    json_decref(document);
    json_decref(sockets);
}

static void dismantle(struct control *control)
{
    bool is_upgrade = control->upgrade.stage == UPGRADE_READY;
    recorder_prepare_end(control->recorder);
    workers_stop(control->workers, is_upgrade ? control->upgrade.clients : NULL);
    if (is_upgrade)
        replace_program(control);
    control->reload.has_failed_start |= is_upgrade;
    recorder_write_end(control->recorder);
    recorder_free(control->recorder);
    upgrade_fini(&control->upgrade);
    event_free(control->drain_timer);
    discovery_free(control->reload.discovery);
    dns_cache_free(control->reload.dns_cache);
    admin_free(control->admin);
    share_cache_free(control->shares);
    listeners_free(control->listeners);
    reload_fini(&control->reload);
    announcer_fini(&control->announcer);
    control_socket_free(control->socket);
    publisher_free(control->reload.publisher);
    workers_free(control->workers);
}

/* Takes `ring_set`. */
static void serve(struct control *control, struct ring_set *ring_set, int signals)
{
    control->signals =
        must(event_new(control->loop.base, signals, EV_READ | EV_PERSIST, on_signal, control));
    /* A stop would not wait for the clients that an upgrade has yet to hand to the workers. */
    if (!recovery_is_upgrade(&control->recovery))
        loop_watch(control->signals);
    assemble(control);
    if (recover(control, ring_set)) {
        reload_start(&control->reload, ring_set);
    } else {
        ring_set_release(ring_set);
        control->reload.has_failed_start = true;
    }
    while (!is_over(control)) {
        if (control->workers->router.owes_drained)
            router_review(&control->workers->router);
        loop_turn(&control->loop);
    }
    event_free(control->signals);
    dismantle(control);
    if (control->announcer.history.is_draining)
        log_line(LOG_INFO, "stopped");
}

int control_run(const struct config_source *source, char **argv)
{
    struct control control = {.upgrade.argv = argv};
    recovery_init(&control.recovery);
    int signals = prepare_process();
    if (signals < 0) {
        log_line(LOG_ERROR, "cannot wait for signals: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    struct reload *reload = &control.reload;
    reload->watch = watch_new(source->path);
    struct ring_set *ring_set = loader_load(source, &reload->errors);
    if (!ring_set) {
        watch_free(reload->watch);
        return EXIT_FAILURE;
    }
    const struct config *config = ring_set_config(ring_set);
    control.announcer = (struct announcer){
        .source = source, .threads = count_threads(config), .threads_setting = config->threads};
    if (loop_init_precise(&control.loop))
        reload->loader =
            loader_new(&control.loop, source, &reload->errors, reload_take_ring_set, reload);
    if (reload->loader)
        control.workers =
            workers_new(&control.loop, control.announcer.threads, on_workers_report, &control);

    if (control.workers && workers_start(control.workers)) {
        serve(&control, ring_set, signals);
    } else {
        log_line(LOG_ERROR, "cannot start the threads: %s", strerror(errno));
        if (control.workers) {
            workers_stop(control.workers, NULL);
            workers_free(control.workers);
        }
        ring_set_release(ring_set);
        reload->has_failed_start = true;
    }
    if (reload->loader)
        loader_free(reload->loader);
    watch_free(reload->watch);
    recovery_fini(&control.recovery);
    if (control.loop.base)
        loop_fini(&control.loop);
    return reload->has_failed_start ? EXIT_FAILURE : EXIT_SUCCESS;
}
