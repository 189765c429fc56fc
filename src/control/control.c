#include "control/control.h"

#include <errno.h>
#include <event2/event.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/changes.h"
#include "config/config.h"
#include "control/admin.h"
#include "control/control_socket.h"
#include "control/cpus.h"
#include "control/discovery.h"
#include "control/expansion.h"
#include "control/handover.h"
#include "control/health.h"
#include "control/listeners.h"
#include "control/loader.h"
#include "control/names.h"
#include "control/notice.h"
#include "control/previous.h"
#include "control/status.h"
#include "control/watch.h"
#include "net/loop.h"
#include "proxy/crew.h"
#include "route/layout.h"
#include "route/routing.h"

#define THREADS_AUTO_MAX 4
/* A little under the five seconds that the manual promises. */
#define DRAIN_MAX (4900 * MILLISECOND)
#define LOAD_DROPPED "the file changed while it was read; reading it again once it is at rest"

/* How far a change of layout has come. One that discovery begins starts at STAGE_BUILDING. */
enum stage {
    STAGE_NONE,
    STAGE_LOADING,
    STAGE_RESOLVING, /* the candidate waits for its names */
    STAGE_BUILDING,  /* the loader builds the rings of discovered servers */
    STAGE_READY,     /* the candidate waits for the crew */
};

struct control {
    struct loop loop;
    struct crew *crew;
    struct listeners *listeners;
    struct admin *admin;
    struct control_socket *socket;
    struct names *names;
    struct discovery *discovery;
    struct health *health;
    struct handover *handover;
    struct loader *loader;
    struct watch *watch;
    struct event *signals;
    struct event *drain_timer;

    struct routing *routing;  /* the latest that the crew was given */
    struct routing *previous; /* until the crew has let go of it */
    struct layout *candidate; /* the next layout */
    char *announcement;       /* for the log, once every worker has the routing */
    char *discoveries;        /* the same */
    unsigned threads_setting; /* as it was at the start */
    struct status_history history;
    const struct config_source *source;
    bool wants_reload;
    enum stage stage;
    bool is_load;         /* the change comes from the file, not from DNS */
    bool load_is_unasked; /* the watch began it, not a signal */
    bool is_stopping;
    bool has_ended;
    int status;
};

/* For routing_new. */
struct resolution {
    const struct names *names;
    const struct config *config;
};

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    const struct resolution *resolution = context;
    const struct config *config = resolution->config;
    if (!names_resolve(resolution->names, server, resolved))
        return false;
    for (size_t i = 0; server->kind == ADDRESS_NAME && i < config->listener_count; i++) {
        if (socket_address_reaches(resolved, &config->listeners[i].address.socket)) {
            LOG_LIMITED(LOG_ERROR, "server %s is this proxy's own listener; its keys miss",
                        server->text);
            return false;
        }
    }
    return true;
}

/* Takes `text`, which may be NULL. */
static void announce_handover(struct control *control, char *text)
{
    char *announcement = control->announcement;
    if (text && announcement) {
        control->announcement = must_format("%s; %s", announcement, text);
        free(announcement);
    } else if (text) {
        log_line(LOG_INFO, "%s", text);
    }
    free(text);
}

static struct routing *build_routing(struct control *control, struct layout *layout,
                                     const struct routing *previous)
{
    struct resolution resolution = {control->names, layout_config(layout)};
    size_t listener_count;
    int *listener_pools = listeners_pools(control->listeners, resolution.config, &listener_count);
    struct routing *routing = routing_new(&(struct routing_plan){
        .layout = layout,
        .previous = previous,
        .router_count = crew_router_count(control->crew),
        .book = &control->crew->book,
        .budget = &control->crew->journals,
        .listener_pools = listener_pools,
        .listener_count = listener_count,
        .resolve = resolve,
        .context = &resolution,
    });
    free(listener_pools);
    return routing;
}

/* The routing of the pools' `previous` blocks, or NULL. */
static struct routing *build_inherited(struct control *control, const struct layout *layout)
{
    struct layout *earlier = previous_derive(layout);
    if (!earlier)
        return NULL;
    struct routing *routing = build_routing(control, earlier, NULL);
    layout_release(earlier);
    previous_warn_of_unresolved(routing);
    return routing;
}

/* `before` is the routing in use, or at the start what build_inherited gave. */
static void publish(struct control *control, struct layout *layout, const struct routing *before)
{
    struct routing *routing = build_routing(control, layout, before);
    names_take_change(control->names);
    announce_handover(control, handover_prepare(control->handover, routing, before));
    health_prepare(control->health, routing, control->routing);
    control->previous = control->routing;
    control->routing = routing;
    crew_install(control->crew, routing);
}

static char *describe_start(const struct config *config, unsigned threads)
{
    size_t servers = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        servers += config->pools[i].server_count;
    char *addresses = must(strdup(config->listeners[0].address.text));
    for (size_t i = 1; i < config->listener_count; i++) {
        char *longer = must_format("%s, %s", addresses, config->listeners[i].address.text);
        free(addresses);
        addresses = longer;
    }
    char *text =
        must_format("ready: mcring %s listens on %s; %zu server%s in %zu pool%s; "
                    "%u thread%s",
                    MCRING_VERSION, addresses, servers, servers == 1 ? "" : "s", config->pool_count,
                    config->pool_count == 1 ? "" : "s", threads, threads == 1 ? "" : "s");
    free(addresses);
    return text;
}

/* Takes `text`. */
static void record_reload(struct status_history *history, bool has_failed, char *text)
{
    *(has_failed ? &history->reloads_failed : &history->reloads_applied) += 1;
    history->last_reload = time(NULL);
    history->last_reload_failed = has_failed;
    free(history->last_reload_text);
    history->last_reload_text = text;
}

static char *describe_reload(struct control *control, const struct config *config)
{
    if (config->threads != control->threads_setting)
        log_line(LOG_WARNING, "a change of `threads` takes a restart; %u go on running",
                 control->crew->worker_count);
    previous_warn_of_changes(layout_written(control->routing->view.layout), config);
    char *changes = config_changes(layout_written(control->routing->view.layout), config);
    const char *nothing = control->source->path ? "nothing changed"
                          : control->source->servers_are_from_variable
                              ? "nothing changed, as no file is read while MCRING_SERVERS is set"
                              : "nothing changed, as -s has no file";
    char *text = must_format("reloaded: %s", changes ? changes : nothing);
    record_reload(&control->history, false, changes ? changes : must(strdup(nothing)));
    return text;
}

static void give_up_load(struct control *control)
{
    if (control->routing) {
        record_reload(&control->history, true, log_take_errors());
        log_line(LOG_ERROR, "reload failed; the previous configuration goes on serving");
        if (!control->is_stopping)
            notice_ready("reload failed; the previous configuration goes on serving");
        names_keep_only(control->names, control->routing->view.layout);
        discovery_retry(control->discovery);
    } else {
        control->status = EXIT_FAILURE;
        control->has_ended = true;
    }
}

static void advance(void *context);

static bool listen_for_clients_and_admin(struct control *control, const struct config *config)
{
    if (!admin_listen(control->admin, &config->admin))
        return false;
    if (listeners_apply(control->listeners, config))
        return true;
    if (control->routing)
        admin_listen(control->admin, &control->routing->config->admin);
    return false;
}

/* Opens all of the configuration's sockets, or none. */
static bool listen_for(struct control *control, const struct config *config)
{
    bool are_open = control_socket_prepare(control->socket, &config->control) &&
                    listen_for_clients_and_admin(control, config);
    control_socket_conclude(control->socket, are_open);
    return are_open;
}

static void publish_change(struct control *control, struct layout *layout)
{
    control->discoveries = expansion_describe(control->routing ? control->routing->config : NULL,
                                              layout_config(layout));
    struct routing *inherited = control->routing ? NULL : build_inherited(control, layout);
    names_keep_only(control->names, layout);
    publish(control, layout, inherited ? inherited : control->routing);
    routing_free(inherited);
}

static void apply_load(struct control *control, struct layout *layout)
{
    const struct config *config = layout_config(layout);
    if (listen_for(control, config)) {
        log_set_format(config->log_format);
        control->announcement = control->routing
                                    ? describe_reload(control, layout_written(layout))
                                    : describe_start(config, control->crew->worker_count);
        if (config->watch)
            watch_enable(control->watch, &control->loop, advance, control);
        else
            watch_disable(control->watch);
        publish_change(control, layout);
    } else {
        give_up_load(control);
    }
}

static void apply_candidate(struct control *control)
{
    struct layout *layout = control->candidate;
    control->candidate = NULL;
    control->stage = STAGE_NONE;
    if (control->is_load) {
        apply_load(control, layout);
    } else {
        listeners_set_limits(control->listeners, layout_config(layout));
        publish_change(control, layout);
    }
    layout_release(layout);
}

/* Takes `layout`, which is NULL if the change has failed. */
static void propose(struct control *control, struct layout *layout, enum stage stage)
{
    layout_release(control->candidate);
    control->candidate = layout;
    control->stage = layout ? stage : STAGE_NONE;
    if (!layout && control->is_load)
        give_up_load(control);
    else if (!layout)
        discovery_retry(control->discovery);
}

/* Gives `layout` the servers that DNS has now. */
static void discover(struct control *control, struct layout *layout)
{
    struct layout_changes changes;
    const struct config *served = control->routing ? control->routing->config : NULL;
    if (!discovery_expand(control->discovery, layout, served, &changes)) {
        propose(control, NULL, STAGE_NONE);
    } else if (changes.count > 0) {
        control->stage = STAGE_BUILDING;
        loader_derive(control->loader, layout, changes);
    } else {
        control->stage = control->is_load ? STAGE_READY : STAGE_NONE;
        layout_changes_fini(&changes);
    }
}

static void start_load(struct control *control)
{
    control->load_is_unasked = !control->wants_reload;
    control->wants_reload = false;
    control->is_load = true;
    control->stage = STAGE_LOADING;
    free(log_take_errors());
    notice_reloading();
    watch_begin_load(control->watch);
    loader_start(control->loader);
}

/* Takes whichever steps have become possible. The crew takes one change at a time. */
static void advance(void *context)
{
    struct control *control = context;
    if (control->is_stopping)
        return;
    if (control->stage == STAGE_RESOLVING && names_are_ready(control->names))
        discover(control, control->candidate);
    if (control->stage == STAGE_READY && crew_is_settled(control->crew))
        apply_candidate(control);
    if (!control->routing)
        return;
    if (crew_is_settled(control->crew) &&
        (names_take_change(control->names) || health_take_change(control->health) ||
         handover_has_change(control->handover)))
        publish(control, control->routing->view.layout, control->routing);
    if ((control->wants_reload || watch_has_change(control->watch)) &&
        control->stage == STAGE_NONE && !control->announcement)
        start_load(control);
    if (control->stage == STAGE_NONE && discovery_is_due(control->discovery) &&
        names_are_ready(control->names)) {
        control->is_load = false;
        discover(control, control->routing->view.layout);
    }
}

static void on_loaded(void *context, struct layout *layout)
{
    struct control *control = context;
    if (control->stage == STAGE_BUILDING) {
        propose(control, layout, STAGE_READY);
    } else if (!watch_end_load(control->watch) && control->load_is_unasked) {
        layout_release(layout);
        control->stage = STAGE_NONE;
        log_line(LOG_INFO, "watch: " LOAD_DROPPED);
        if (!control->is_stopping)
            notice_ready(LOAD_DROPPED);
    } else {
        if (layout)
            names_request(control->names, layout);
        if (layout && !control->routing)
            names_request_previous(control->names, layout);
        propose(control, layout, STAGE_RESOLVING);
    }
    advance(control);
}

static void on_crew_report(void *context, enum crew_report report)
{
    struct control *control = context;
    if (report == CREW_INSTALLED && control->discoveries) {
        LOG_LIMITED(LOG_INFO, "discovered: %s", control->discoveries);
        free(control->discoveries);
        control->discoveries = NULL;
    }
    if (report == CREW_INSTALLED && control->announcement) {
        log_line(LOG_INFO, "%s", control->announcement);
        if (!control->is_stopping)
            notice_ready(control->announcement);
        free(control->announcement);
        control->announcement = NULL;
    }
    if (report == CREW_COMPLAINT)
        health_hear_complaints(control->health);
    if (report == CREW_SETTLED) {
        health_settle(control->health);
        handover_settle(control->handover);
        routing_free(control->previous);
        control->previous = NULL;
    }
    control->has_ended |= report == CREW_RETIRED;
    advance(control);
}

static void on_drain_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct control *control = argument;
    log_line(LOG_WARNING, "closing %zu clients that have not finished",
             crew_client_count(control->crew));
    control->has_ended = true;
}

static void on_signal(evutil_socket_t descriptor, short events, void *argument)
{
    (void)events;
    struct control *control = argument;
    struct signalfd_siginfo signal;
    if (read(descriptor, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGHUP) {
        control->wants_reload = true;
        advance(control);
    } else if (control->is_stopping) {
        control->has_ended = true;
    } else {
        control->is_stopping = true;
        notice_stopping();
        control->history.is_draining = true;
        listeners_close(control->listeners);
        control_socket_close(control->socket);
        crew_retire(control->crew);
        loop_set_timer(control->drain_timer, DRAIN_MAX);
        log_line(LOG_INFO, "stopping: answering the requests in flight");
    }
}

/* Returns a descriptor that delivers the signals, which every later thread has blocked. */
static int prepare_process(void)
{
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
    control->history.lookups_failed = names_count_failures(control->names);
    return status_new(control->crew, control->routing, control->handover, &control->history);
}

/* Takes `layout`. */
static void serve(struct control *control, struct layout *layout, int signals)
{
    struct event_base *base = control->loop.base;
    control->listeners = listeners_new(&control->loop, control->crew);
    control->admin = admin_new(&control->loop, gather_status, control);
    control->socket = control_socket_new(&control->loop, control->crew);
    control->names = names_new(&control->loop, advance, control);
    control->discovery = discovery_new(&control->loop, control->names, advance, control);
    control->health = health_new(&control->crew->router, advance, control);
    control->handover = handover_new(&control->crew->router, advance, control);
    control->drain_timer = must(evtimer_new(base, on_drain_timer, control));
    control->signals = must(event_new(base, signals, EV_READ | EV_PERSIST, on_signal, control));
    event_add(control->signals, NULL);

    control->history.started = time(NULL);
    control->is_load = true;
    control->stage = STAGE_LOADING;
    on_loaded(control, layout);
    while (!control->has_ended) {
        if (control->crew->router.owes_drained)
            router_review(&control->crew->router);
        loop_turn(&control->loop);
    }

    event_free(control->signals);
    event_free(control->drain_timer);
    discovery_free(control->discovery);
    names_free(control->names);
    admin_free(control->admin);
    listeners_free(control->listeners);
    layout_release(control->candidate);
    free(control->announcement);
    free(control->discoveries);
    free(control->history.last_reload_text);
}

int control_run(const struct config_source *source)
{
    int signals = prepare_process();
    struct watch *watch = watch_new(source->path);
    struct layout *layout = loader_load(source);
    if (!layout) {
        watch_free(watch);
        return EXIT_FAILURE;
    }
    const struct config *config = layout_config(layout);
    struct control control = {.threads_setting = config->threads, .source = source};
    control.watch = watch;
    if (signals >= 0 && loop_init(&control.loop))
        control.loader = loader_new(&control.loop, source, on_loaded, &control);
    if (control.loader)
        control.crew = crew_new(&control.loop, count_threads(config), on_crew_report, &control);

    if (control.crew) {
        serve(&control, layout, signals);
        crew_stop(control.crew);
        handover_free(control.handover);
        health_free(control.health);
        control_socket_free(control.socket);
        routing_free(control.previous);
        routing_free(control.routing);
        crew_free(control.crew);
        if (control.is_stopping)
            log_line(LOG_INFO, "stopped");
    } else {
        log_line(LOG_ERROR, "cannot start the threads: %s", strerror(errno));
        layout_release(layout);
        control.status = EXIT_FAILURE;
    }
    if (control.loader)
        loader_free(control.loader);
    watch_free(watch);
    if (control.loop.base)
        loop_fini(&control.loop);
    return control.status;
}
