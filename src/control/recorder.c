#include "control/recorder.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <xxhash.h>

#include "background/health.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "control/publisher.h"
#include "server/server.h"
#include "state/saved_snapshot.h"
#include "state/state_dir.h"
#include "state/state_text.h"

#define PERIOD SECOND
/* A change waits this long at most for its record. Clients go on under the old snapshot meanwhile.
 */
#define CHANGE_PATIENCE (100 * MILLISECOND)
#define END_PATIENCE (3 * SECOND)
#define RETRY (5 * SECOND)
/* An unfinished state is written this often, so that its time says when the proxy last ran. */
#define RENEWAL (60 * SECOND)

struct recorder {
    char *path;
    struct state_dir *dir;
    struct publisher *publisher;
    struct event *timer;
    struct event *patience;
    uint64_t fingerprint; /* of what was last written */
    int64_t written_at;
    int error; /* as last logged */
};

static json_t *describe(const struct recorder *recorder, const struct server_risk *risks)
{
    const struct publisher *publisher = recorder->publisher;
    return must(json_pack("{sI ss* sb sI so so so}", "written_at", (json_int_t)clock_unix(),
                          "cluster", publisher->cluster ? cluster_name(publisher->cluster) : NULL,
                          "is_exact", risks == NULL, "members_known_since",
                          (json_int_t)health_members_known_since(publisher->health), "listeners",
                          listeners_save(publisher->listeners), "names",
                          dns_cache_save(publisher->dns_cache), "snapshot",
                          saved_snapshot_write(publisher->snapshot, risks)));
}

/* What a kill would leave unknown */

/* Guests may leave with a change, which their journal learns only once that has settled. */
static struct server_risk assess(struct server *server, bool is_changing)
{
    struct journal_summary journal = journal_summarise(server->journal);
    uint64_t missed_writes = server->missed_writes;
    server->is_suspect =
        (server->is_suspect && is_changing) || server->is_out || server->is_failing ||
        (journal.has_suspects && journal.cutoff == 0) ||
        ((server->is_suspect || missed_writes != server->recorded_misses) && journal.stale > 0);
    server->recorded_misses = missed_writes;
    return (struct server_risk){.has_stale_keys = server->is_suspect || journal.has_suspects,
                                .has_guests = journal.has_guests,
                                .has_former_guests =
                                    journal.has_guests &&
                                    (is_changing || journal.needs_purge || journal.stale > 0),
                                .cutoff = server->is_suspect ? 0 : journal.cutoff};
}

static void add_stand_ins(struct server_risk *risks, const struct snapshot *snapshot, unsigned pool)
{
    const struct config *config = snapshot->config;
    int spare = config_stand_in_pool(config, pool);
    bool fails_over = false;
    for (size_t i = 0; spare != CONFIG_NO_POOL && i < config->pools[pool].server_count; i++)
        fails_over |= snapshot->homes[pool][i] != snapshot->map.endpoints[pool][i];
    for (size_t i = 0; fails_over && i < config->pools[spare].server_count; i++) {
        if (snapshot->homes[spare][i] != SERVER_MAP_NO_ENDPOINT)
            risks[snapshot->homes[spare][i]].has_guests = true;
    }
    /* Without a handover, a server that has left DNS misses writes as one that is out does. */
    const struct config_pool *own = &config->pools[pool];
    for (size_t i = 0; (own->handover == CONFIG_OFF || own->zone) && i < own->server_count; i++) {
        int endpoint = snapshot->map.endpoints[pool][i];
        if (endpoint == snapshot->homes[pool][i])
            continue;
        risks[endpoint].has_stale_keys = true;
        risks[endpoint].cutoff = 0;
    }
}

/* The caller frees them. */
static struct server_risk *find_risks(const struct publisher *publisher)
{
    const struct snapshot *snapshot = publisher->snapshot;
    struct server_risk *risks = must_calloc(snapshot->endpoint_count, sizeof *risks);
    const struct snapshot *previous = publisher->previous;
    /* Workers may still be writing by that one. */
    for (unsigned pool = 0; previous && pool < previous->config->pool_count; pool++)
        add_stand_ins(risks, previous, pool);
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        bool stood_in = risks[i].has_guests;
        if (snapshot->endpoints[i].server)
            risks[i] = assess(snapshot->endpoints[i].server, previous != NULL);
        risks[i].has_former_guests |= stood_in;
    }
    for (unsigned pool = 0; pool < snapshot->config->pool_count; pool++)
        add_stand_ins(risks, snapshot, pool);
    return risks;
}

static bool is_unfinished(const struct snapshot *snapshot, const struct server_risk *risks)
{
    bool has_any = snapshot->handover_count > 0;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        has_any |= server && (risks[i].has_stale_keys || risks[i].has_guests ||
                              risks[i].has_former_guests || server->has_joined);
    }
    return has_any;
}

static uint64_t fingerprint_of(const struct snapshot *snapshot, const struct server_risk *risks)
{
    uint64_t hash = snapshot->number;
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        const struct server *server = snapshot->endpoints[i].server;
        uint64_t facts[] = {hash,
                            risks[i].has_stale_keys,
                            risks[i].has_guests,
                            risks[i].has_former_guests,
                            server ? (uint64_t)server->flush_due : 0,
                            risks[i].cutoff,
                            server && server->has_joined,
                            server && server->owes_flush};
        hash = XXH3_64bits(facts, sizeof facts);
    }
    return hash;
}

/* Writing */

/* Takes `document`. */
static void write_document(struct recorder *recorder, json_t *document, bool is_unfinished)
{
    state_dir_write(recorder->dir, state_text_write(document), is_unfinished);
    json_decref(document);
    recorder->written_at = clock_now();
}

static void report(struct recorder *recorder)
{
    int error = state_dir_error(recorder->dir);
    bool is_news = error != recorder->error;
    recorder->error = error;
    if (is_news && error != 0)
        LOG_LIMITED(LOG_WARNING,
                    "cannot write the state in %s: %s; until it can, a restart may forget stale "
                    "keys and handovers",
                    recorder->path, recorder_problem(recorder));
    else if (is_news)
        LOG_LIMITED(LOG_INFO, "the state in %s is written again", recorder->path);
}

/* Returns whether it has begun a write. */
static bool record(struct recorder *recorder)
{
    const struct snapshot *snapshot = recorder->publisher->snapshot;
    if (!recorder->dir || !snapshot)
        return false;
    report(recorder);
    struct server_risk *risks = find_risks(recorder->publisher);
    uint64_t fingerprint = fingerprint_of(snapshot, risks);
    bool has_work = is_unfinished(snapshot, risks);
    int64_t age = clock_now() - recorder->written_at;
    bool is_due = recorder->written_at == 0 || fingerprint != recorder->fingerprint ||
                  (recorder->error != 0 && age > RETRY) || (has_work && age > RENEWAL);
    recorder->fingerprint = fingerprint;
    if (is_due)
        write_document(recorder, describe(recorder, risks), has_work);
    free(risks);
    return is_due;
}

void recorder_review(struct recorder *recorder)
{
    record(recorder);
}

void recorder_note_snapshot(struct recorder *recorder, bool may_block)
{
    struct workers *workers = recorder->publisher->workers;
    bool is_first = recorder->written_at == 0;
    if (!record(recorder) || recorder->error != 0)
        return;
    if (is_first && may_block)
        state_dir_await(recorder->dir, CHANGE_PATIENCE);
    /* A cluster keeps its own record of each change. */
    if (is_first || recorder->publisher->cluster)
        return;
    workers_withhold(workers);
    loop_set_timer(recorder->patience, CHANGE_PATIENCE);
}

static void on_written(void *context)
{
    struct recorder *recorder = context;
    report(recorder);
    if (state_dir_await(recorder->dir, 0))
        workers_release(recorder->publisher->workers);
}

static void on_patience(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    workers_release(((struct recorder *)argument)->publisher->workers);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct recorder *recorder = argument;
    record(recorder);
    loop_set_timer(recorder->timer, PERIOD);
}

const char *recorder_problem(const struct recorder *recorder)
{
    if (recorder->error == ETIMEDOUT)
        return "the disk is too slow";
    if (recorder->error == EWOULDBLOCK)
        return "another process has the folder";
    return recorder->error != 0 ? strerror(recorder->error) : NULL;
}

/* The end */

void recorder_prepare_end(const struct recorder *recorder)
{
    const struct snapshot *snapshot = recorder->publisher->snapshot;
    for (size_t i = 0; snapshot && i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (server)
            server->stopped_at = journal_summarise(server->journal).ticket;
    }
}

json_t *recorder_describe_end(const struct recorder *recorder)
{
    return describe(recorder, NULL);
}

void recorder_write_end(struct recorder *recorder)
{
    const struct snapshot *snapshot = recorder->publisher->snapshot;
    if (!recorder->dir || !snapshot)
        return;
    struct server_risk *risks = find_risks(recorder->publisher);
    write_document(recorder, recorder_describe_end(recorder), is_unfinished(snapshot, risks));
    free(risks);
    recorder->error =
        state_dir_await(recorder->dir, END_PATIENCE) ? state_dir_error(recorder->dir) : ETIMEDOUT;
    if (recorder->error != 0)
        log_line(
            LOG_WARNING,
            "cannot write the state in %s: %s; the next process goes by the last that was written",
            recorder->path, recorder_problem(recorder));
}

struct recorder *recorder_new(struct loop *loop, const char *path, struct publisher *publisher)
{
    struct recorder *recorder = must_calloc(1, sizeof *recorder);
    *recorder = (struct recorder){
        .path = path ? must(strdup(path)) : NULL,
        .publisher = publisher,
        .timer = must(evtimer_new(loop->base, on_timer, recorder)),
        .patience = must(evtimer_new(loop->base, on_patience, recorder)),
    };
    if (!path)
        return recorder;
    recorder->dir = state_dir_new(loop, path, on_written, recorder);
    loop_set_timer(recorder->timer, PERIOD);
    return recorder;
}

bool recorder_can_start(const struct recorder *recorder)
{
    int error = recorder->dir ? state_dir_obstacle(recorder->dir) : 0;
    if (error == EWOULDBLOCK)
        log_line(
            LOG_ERROR,
            "another process has the state_dir %s; stop it, or give each proxy a folder of its own",
            recorder->path);
    else if (error != 0)
        log_line(LOG_ERROR, "cannot read the state_dir %s, which may tell of stale keys: %s",
                 recorder->path, strerror(error));
    return error == 0;
}

bool recorder_is_idle(const struct recorder *recorder)
{
    return !recorder->dir || state_dir_await(recorder->dir, 0);
}

struct state_dir *recorder_dir(const struct recorder *recorder)
{
    return recorder->dir;
}

void recorder_free(struct recorder *recorder)
{
    state_dir_free(recorder->dir);
    event_free(recorder->timer);
    event_free(recorder->patience);
    free(recorder->path);
    free(recorder);
}
