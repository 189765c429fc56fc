#include "control/announcer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/plural.h"
#include "config/changes.h"
#include "config/config.h"
#include "control/expansion.h"
#include "control/notice.h"
#include "control/previous.h"
#include "route/ring_set.h"

#define RELOAD_FAILED "reload failed; the previous configuration goes on serving"
#define UPGRADE_FAILED "upgrade failed; the old program goes on serving"
#define LOAD_DROPPED "the file changed while it was read; reading it again once it is at rest"

static char *describe_start(const struct config *config, unsigned threads)
{
    size_t servers = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        servers += config->pools[i].server_count;
    char *addresses = NULL;
    for (size_t i = 0; i < config->listener_count; i++)
        addresses = must_list(addresses, config->listeners[i].address.text);
    char *text =
        must_format("ready: mcring %s listens on %s; %zu server%s in %zu pool%s; "
                    "%u thread%s",
                    MCRING_VERSION, addresses, servers, plural(servers), config->listed_pool_count,
                    plural(config->listed_pool_count), threads, plural(threads));
    free(addresses);
    return text;
}

/* Takes `text`. */
static void record_reload(struct status_history *history, bool has_failed, char *text)
{
    *(has_failed ? &history->reloads_failed : &history->reloads_applied) += 1;
    history->last_reload = time(NULL);
    history->last_reload_failed = has_failed;
    if (!has_failed) {
        free(history->upgrade_problem);
        history->upgrade_problem = NULL;
    }
    free(history->last_reload_text);
    history->last_reload_text = text;
}

/* These two return whether they have warned. */

static bool warn_of_cluster(const struct announcer *announcer, const struct config_cluster *cluster)
{
    bool is_switched = !cluster->name != !announcer->cluster_name;
    if (is_switched)
        log_line(LOG_WARNING, "turning `cluster` %s takes a restart or SIGUSR2",
                 cluster->name ? "on" : "off");
    if (!cluster->name || !announcer->cluster_name)
        return is_switched;
    bool has_new_name = strcmp(cluster->name, announcer->cluster_name) != 0;
    bool has_new_lease = cluster->lease != announcer->cluster_lease;
    if (has_new_name)
        log_line(LOG_WARNING, "a change of `cluster.name` takes a restart; this proxy stays in %s",
                 announcer->cluster_name);
    if (has_new_lease)
        log_line(LOG_WARNING, "a change of `cluster.lease` takes a restart or SIGUSR2");
    return has_new_name || has_new_lease;
}

static bool warn_of_restart(const struct announcer *announcer, const struct config *before,
                            const struct config *config)
{
    bool has_new_threads = config->threads != announcer->threads_setting;
    bool has_new_folder = strcmp(config->state_dir ? config->state_dir : "",
                                 announcer->state_dir ? announcer->state_dir : "") != 0;
    if (has_new_threads)
        log_line(LOG_WARNING, "a change of `threads` takes a restart or SIGUSR2; %u go on running",
                 announcer->threads);
    if (has_new_folder)
        log_line(LOG_WARNING, "a change of `state_dir` takes a restart or SIGUSR2");
    bool has_new_cluster = warn_of_cluster(announcer, &config->cluster);
    bool has_new_previous = previous_warn_of_changes(before, config);
    return has_new_threads || has_new_folder || has_new_cluster || has_new_previous;
}

static const char *describe_no_change(const struct config_source *source, bool needs_restart)
{
    if (needs_restart)
        return "nothing changed except what takes a restart";
    if (source->path)
        return "nothing changed";
    return source->servers_are_from_variable
               ? "nothing changed, as no file is read while MCRING_SERVERS is set"
               : "nothing changed, as -s has no file";
}

static char *describe_reload(struct announcer *announcer, const struct config *before,
                             const struct config *config)
{
    bool needs_restart = warn_of_restart(announcer, before, config);
    char *changes = config_changes(before, config);
    const char *nothing = describe_no_change(announcer->source, needs_restart);
    char *text = must_format("reloaded: %s", changes ? changes : nothing);
    record_reload(&announcer->history, false, changes ? changes : must(strdup(nothing)));
    return text;
}

void announcer_note_load(struct announcer *announcer, const struct ring_set *before,
                         const struct ring_set *ring_set)
{
    const struct config_cluster *cluster = &ring_set_written(ring_set)->cluster;
    if (!before && cluster->name) {
        announcer->cluster_name = must(strdup(cluster->name));
        announcer->cluster_lease = cluster->lease;
    }
    announcer->load =
        before ? describe_reload(announcer, ring_set_written(before), ring_set_written(ring_set))
               : describe_start(ring_set_config(ring_set), announcer->threads);
}

void announcer_note_warnings(struct announcer *announcer, const char *warnings)
{
    free(announcer->history.load_warnings);
    announcer->history.load_warnings = must(strdup(warnings));
}

void announcer_note_change(struct announcer *announcer, const struct ring_set *before,
                           const struct ring_set *ring_set, char *handover)
{
    announcer->discoveries =
        expansion_describe(before ? ring_set_config(before) : NULL, ring_set_config(ring_set));
    char **line = announcer->load ? &announcer->load : &announcer->discoveries;
    if (handover && *line) {
        char *longer = must_format("%s; %s", *line, handover);
        free(*line);
        *line = longer;
    }
    free(handover);
}

static void tell_ready(const struct announcer *announcer, const char *text)
{
    if (!announcer->history.is_draining)
        notice_ready(text);
}

void announcer_speak(struct announcer *announcer)
{
    if (announcer->discoveries)
        LOG_LIMITED(LOG_INFO, "discovered: %s", announcer->discoveries);
    if (announcer->load) {
        log_line(LOG_INFO, "%s", announcer->load);
        tell_ready(announcer, announcer->load);
    }
    free(announcer->discoveries);
    free(announcer->load);
    announcer->discoveries = announcer->load = NULL;
}

void announcer_fail_reload(struct announcer *announcer, const char *errors)
{
    record_reload(&announcer->history, true, must(strdup(errors)));
    log_line(LOG_ERROR, RELOAD_FAILED);
    tell_ready(announcer, RELOAD_FAILED);
}

void announcer_fail_upgrade(struct announcer *announcer, const char *reason)
{
    free(announcer->history.upgrade_problem);
    announcer->history.upgrade_problem = must(strdup(reason));
    log_line(LOG_ERROR, UPGRADE_FAILED ": %s", reason);
    tell_ready(announcer, UPGRADE_FAILED);
}

void announcer_drop_load(const struct announcer *announcer)
{
    log_line(LOG_INFO, "watch: " LOAD_DROPPED);
    tell_ready(announcer, LOAD_DROPPED);
}

void announcer_fini(struct announcer *announcer)
{
    free(announcer->state_dir);
    free(announcer->cluster_name);
    free(announcer->history.upgrade_problem);
    free(announcer->load);
    free(announcer->discoveries);
    free(announcer->history.last_reload_text);
    free(announcer->history.load_warnings);
}
