#include "control/recovery.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "background/health.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "base/log.h"
#include "base/plural.h"
#include "client/parcel.h"
#include "config/config.h"
#include "config/name_index.h"
#include "control/dns_cache.h"
#include "control/listeners.h"
#include "control/publisher.h"
#include "control/recorder.h"
#include "control/upgrade.h"
#include "net/acceptor.h"
#include "net/socket.h"
#include "server/server.h"
#include "state/saved_snapshot.h"
#include "state/saved_value.h"
#include "state/state_dir.h"
#include "state/state_text.h"

/* After this long, or after `handover` if that is longer, servers may have changed hands. */
#define RECENT (3600 * SECOND)

static FILE *take_descriptor(struct slice *words)
{
    uint64_t number;
    return slice_to_number(slice_next_word(words), INT32_MAX, &number) ? fdopen((int)number, "re")
                                                                       : NULL;
}

void recovery_init(struct recovery *recovery)
{
    const char *value = getenv(UPGRADE_VARIABLE);
    struct slice words = slice_of(value ? value : "");
    recovery->state = take_descriptor(&words);
    recovery->clients = take_descriptor(&words);
    unsetenv(UPGRADE_VARIABLE);
}

static void close_files(struct recovery *recovery)
{
    if (recovery->state)
        fclose(recovery->state);
    if (recovery->clients)
        fclose(recovery->clients);
    recovery->state = recovery->clients = NULL;
}

void recovery_fini(struct recovery *recovery)
{
    close_files(recovery);
    saved_map_reader_fini(&recovery->reader);
}

/* An upgrade */

static struct state_file read_passed(FILE *in)
{
    struct state_file file = {.name = "the state of the old program", .is_unfinished = true};
    char *text = NULL;
    size_t capacity = 0;
    ssize_t size = in ? getdelim(&text, &capacity, '\0', in) : 0;
    file.document = state_text_read((struct slice){text, (size_t)MAX(size, 0)}, &file.problem);
    free(text);
    return file;
}

static bool is_wanted(const struct config *config, const struct socket_address *address)
{
    bool is_listed = socket_address_compare(address, &config->admin) == 0 ||
                     socket_address_compare(address, &config->control) == 0;
    for (size_t i = 0; i < config->listener_count; i++)
        is_listed |= socket_address_compare(address, &config->listeners[i].address.socket) == 0;
    return is_listed;
}

static void inherit_sockets(struct loop *loop, const json_t *sockets, const struct config *config)
{
    for (size_t i = 0; i < json_array_size(sockets); i++) {
        int socket = (int)json_integer_value(json_array_get(sockets, i));
        struct socket_address address = socket_own_address(socket);
        acceptor_inherit(loop, socket, is_wanted(config, &address));
    }
}

void recovery_adopt_clients(struct recovery *recovery, struct publisher *publisher)
{
    size_t count = 0;
    for (struct parcel *parcel; (parcel = parcel_read(recovery->clients)); count++)
        workers_adopt_parcel(publisher->workers, parcel);
    log_line(LOG_INFO, "upgraded to mcring " MCRING_VERSION ", with %zu client%s", count,
             plural(count));
    close_files(recovery);
}

/* Judging a state */

static const char *name_of(const struct config_server *server)
{
    return (server->found_by ? server->found_by : server)->address.text;
}

static bool shares_a_server(const struct config *earlier, const struct config *config)
{
    struct name_index names = {0};
    bool shares = false;
    for (size_t i = 0; i < config->pool_count; i++) {
        for (size_t j = 0; j < config->pools[i].server_count; j++)
            name_index_add(&names, name_of(&config->pools[i].servers[j]), 0);
    }
    for (size_t i = 0; i < earlier->pool_count; i++) {
        for (size_t j = 0; j < earlier->pools[i].server_count; j++)
            shares |= name_index_add(&names, name_of(&earlier->pools[i].servers[j]), 1) == 0;
    }
    name_index_fini(&names);
    return shares;
}

/* To hand over from another proxy's servers would take their keys away. */
static bool is_foreign(const json_t *document, const struct config *earlier,
                       const struct config *config)
{
    bool shares_a_pool = false;
    for (size_t i = 0; i < config->pool_count; i++)
        shares_a_pool |= config_find_pool(earlier, config->pools[i].name) != CONFIG_NO_POOL;
    return !(shares_a_pool &&
             listeners_saved_overlap(json_object_get(document, "listeners"), config)) &&
           !shares_a_server(earlier, config);
}

/* A proxy that was killed with nothing unfinished has left no word of when. It can only have a
 * change to hand over if the file was edited, so that time stands in. */
static int64_t find_downtime(const struct state_file *file, const struct config_source *source)
{
    int64_t last_seen = field_number(file->document, "written_at");
    struct stat status;
    if (!file->is_unfinished && !field_flag(file->document, "is_exact") && source->path &&
        stat(source->path, &status) == 0)
        last_seen = MAX(last_seen, status.st_mtime * SECOND);
    return last_seen > 0 ? MAX(clock_unix() - last_seen, 0) : INT64_MAX;
}

static int64_t longest(const struct config *config, int64_t (*time_of)(const struct config_pool *))
{
    int64_t most = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        most = MAX(most, time_of(&config->pools[i]));
    return most;
}

/* The operator's word on where the keys are comes first, unless the state has acted on it. */
static bool has_new_previous(const struct config *earlier, const struct config *config)
{
    for (const struct config_pool *pool = config->pools; pool < config->pools + config->pool_count;
         pool++) {
        int same = config_find_pool(earlier, pool->name);
        if (config_previous_holds(&pool->previous, time(NULL)) &&
            (same == CONFIG_NO_POOL || earlier->pools[same].previous.until != pool->previous.until))
            return true;
    }
    return false;
}

static void refuse(struct state_file *file, const struct config *config,
                   struct publisher *publisher, struct state_dir *dir, bool distrusts)
{
    publisher->past.distrusts_servers = distrusts;
    log_line(LOG_WARNING, "cannot use %s%s%s: %s; %s", dir ? config->state_dir : "", dir ? "/" : "",
             file->name, file->problem,
             distrusts ? "any server may hold stale keys, so all are purged"
                       : "starting without it");
    if (dir)
        state_dir_set_aside(dir, file);
}

static void announce(const struct state_file *file, const struct past *past, int64_t downtime)
{
    size_t stale = 0;
    size_t purges = 0;
    for (size_t i = 0; i < past->snapshot->endpoint_count; i++) {
        const struct server *server = past->snapshot->endpoints[i].server;
        struct journal_summary journal =
            server ? journal_summarise(server->journal) : (struct journal_summary){0};
        stale += journal.stale;
        purges += journal.has_suspects;
    }
    const char *end = field_flag(file->document, "is_exact") ? "stopped" : "was killed";
    if (past->is_recent)
        log_line(LOG_INFO,
                 "going on from the state of a process that %s: stale keys %zu, servers to purge "
                 "%zu, handovers %zu",
                 end, stale, purges, past->snapshot->handover_count);
    else if (file->is_unfinished || past->is_overruled)
        log_line(LOG_WARNING,
                 "%s, so nothing is handed over from the state of a process that %s %" PRId64
                 " minutes ago; only its journals are kept",
                 past->is_overruled ? "`previous` is new" : "servers may have changed hands", end,
                 downtime / (60 * SECOND));
}

/* A cluster's state says where keys are. Only a member that is upgraded goes on with its snapshot,
 * and a proxy that moves in brings just its journals. */
static void adapt_to_cluster(struct past *past, const json_t *document, const struct config *config)
{
    json_t *membership = json_object_get(document, "membership");
    bool is_member = strcmp(field_text(membership, "name"), config->cluster.name) == 0;
    past->is_moving_in = past->is_recent && !is_member;
    past->is_recent = is_member;
    past->may_be_recent = false;
    past->membership = past->is_recent ? json_incref(membership) : NULL;
}

/* The state's times have aged only by its lapse, but an outage has lasted the whole downtime. */
static void age_outages(const struct past *past, int64_t downtime)
{
    for (size_t i = 0; i < past->snapshot->endpoint_count; i++) {
        struct server *server = past->snapshot->endpoints[i].server;
        if (server && server->out_since != 0)
            server->out_since -= downtime - past->lapse;
    }
}

static void take_over(struct recovery *recovery, struct state_file *file, int64_t downtime,
                      struct ring_set *ring_set, struct publisher *publisher, struct state_dir *dir)
{
    const struct config *config = ring_set_config(ring_set);
    struct workers *workers = publisher->workers;
    struct past *past = &publisher->past;
    /* Handovers wait for this proxy, but other proxies' rollouts have not. */
    int64_t lapse = MIN(downtime, longest(config, handover_paused_for));
    recovery->reader.now = clock_now() - lapse;
    workers->journals.limit = config->limits.journal;
    struct snapshot_plan plan = {.ring_set = ring_set,
                                 .router_count = workers_router_count(workers),
                                 .book = &workers->book,
                                 .budget = &workers->journals};
    struct snapshot *snapshot =
        saved_snapshot_read(json_object_get(file->document, "snapshot"), &plan, &recovery->reader);
    bool is_others = snapshot && dir && is_foreign(file->document, snapshot->config, config);
    if (!snapshot || is_others ||
        !listeners_restore(publisher->listeners, json_object_get(file->document, "listeners"))) {
        file->problem = is_others ? "it is of a proxy with other servers" : "it is damaged";
        refuse(file, config, publisher, dir, file->is_unfinished && !is_others);
        snapshot_free(snapshot);
        return;
    }
    *past = (struct past){.snapshot = snapshot,
                          .lapse = lapse,
                          .is_overruled = dir && has_new_previous(snapshot->config, config)};
    past->is_recent =
        !past->is_overruled && downtime <= MAX(RECENT, longest(config, handover_readable_for));
    past->may_be_recent =
        !past->is_overruled && !file->is_unfinished && !field_flag(file->document, "is_exact");
    if (past->is_recent)
        age_outages(past, downtime);
    if (past->is_recent || past->may_be_recent)
        health_know_members_since(publisher->health,
                                  field_number(file->document, "members_known_since"));
    /* A journal is found by its server's address, which DNS may not give yet. */
    if (past->is_recent || file->is_unfinished)
        dns_cache_restore(publisher->dns_cache, json_object_get(file->document, "names"), !dir);
    if (config->cluster.name)
        adapt_to_cluster(past, file->document, config);
    else if (dir)
        announce(file, past, downtime);
}

void recovery_begin(struct recovery *recovery, struct loop *loop,
                    const struct config_source *source, struct ring_set *ring_set,
                    struct publisher *publisher, struct recorder *recorder)
{
    const struct config *config = ring_set_config(ring_set);
    struct state_dir *dir = recovery_is_upgrade(recovery) ? NULL : recorder_dir(recorder);
    if (!dir && !recovery_is_upgrade(recovery))
        return;
    struct state_file file = dir ? state_dir_read(dir) : read_passed(recovery->state);
    if (!dir)
        inherit_sockets(loop, json_object_get(file.document, "sockets"), config);
    /* The cluster has the journals of a member that stopped, and has made up for one that was
     * killed. */
    bool is_needless = dir && config->cluster.name &&
                       strcmp(field_text(file.document, "cluster"), config->cluster.name) == 0;
    if (file.document && !is_needless)
        take_over(recovery, &file, dir ? find_downtime(&file, source) : 0, ring_set, publisher,
                  dir);
    else if (file.name && !file.document)
        refuse(&file, config, publisher, dir, file.is_unfinished);
    publisher->past.is_upgrade = !dir;
    json_decref(file.document);
}
