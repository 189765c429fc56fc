/* stats --> stats settings --> the search for an alias, if the process is new to this address */
#include "background/identify.h"

#include "background/membership.h"
#include "base/clock.h"
#include "base/log.h"
#include "copies/invalidation.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "server/server.h"

/* memcached's uptime starts at 2, and is in whole seconds. */
#define UPTIME_SLACK (4 * SECOND)

static void adopt_dialect(struct server *server, const struct dialect *dialect)
{
    bool is_news = dialect->abilities != server->dialect.abilities;
    server->dialect = *dialect;
    server->abilities = dialect->abilities;
    const char *limit;
    for (unsigned next = 0; is_news && (limit = dialect_next_limit(dialect, &next));)
        LOG_LIMITED(LOG_WARNING, "server %s, version %s: %s", server->name, dialect->version,
                    limit);
}

/* A memcached that starts from a memory file has another pid, but keeps its start time and items.
 */
static bool is_restored(const struct identification *found, const struct server *server)
{
    return !dialect_has(&found->dialect, LOSES_MEMORY) &&
           (uint32_t)found->identity == (uint32_t)server->identity;
}

static void adopt_process(struct identification *found, struct probe *probe)
{
    struct server *server = probe->server;
    bool is_remembered = server->remembered != 0;
    bool is_other = found->identity != 0 && server->identity != 0 &&
                    found->identity != server->identity && !is_restored(found, server);
    bool has_changed_hands = is_remembered && is_other && server->is_long_remembered;
    if (has_changed_hands)
        invalidation_server_changed_hands(server);
    server->remembered = 0;
    if (found->identity == 0 || (found->identity == server->identity && !is_remembered))
        return;
    if (is_other) {
        int64_t silence = probe_now(probe) - found->heard_at;
        found->is_stranger = !has_changed_hands && dialect_has(&found->dialect, IS_CACHE) &&
                             found->uptime > (uint64_t)((silence + UPTIME_SLACK) / SECOND);
        server->replaced_at = probe_now(probe);
        invalidation_process_replaced(server);
    }
    server->identity = found->identity;
    server_renumber(server);
    found->needs_search = true;
}

static void after_search(struct probe *probe, bool is_done)
{
    struct identification *found = CONTAINER_OF(probe->step, struct identification, search);
    struct server *server = probe->server;
    if (found->is_stranger && !found->is_empty && !found->search.has_inherited) {
        LOG_LIMITED(LOG_WARNING, "address %s now leads to a memcached that was already running",
                    server->name);
        invalidation_server_is_unknown(server, "another memcached has its address");
    }
    if (alias_is_likely(server->identity) && membership_has_replaced(found->membership, server))
        server->has_joined = false;
    found->is_stranger = false;
    found->has_changed = true;
    found->needs_search = !is_done;
    found->then(probe, is_done);
}

static void conclude(struct identification *found, struct probe *probe)
{
    adopt_dialect(probe->server, &found->dialect);
    found->is_empty &= dialect_has(&found->dialect, IS_CACHE);
    probe->server->was_empty = found->is_empty;
    if (found->is_empty)
        invalidation_server_is_clean(probe->server, found->ticket);
    adopt_process(found, probe);
    if (found->needs_search)
        alias_search(&found->search, probe, after_search);
    else
        found->then(probe, true);
}

static void on_settings(struct probe *probe, const struct reply *reply)
{
    struct identification *found = probe->step;
    if (!reply) {
        found->then(probe, false);
        return;
    }
    dialect_read_settings(&found->dialect, reply->bytes);
    conclude(found, probe);
}

static void on_stats(struct probe *probe, const struct reply *reply)
{
    struct identification *found = probe->step;
    found->has_stats = reply != NULL;
    if (!reply) {
        found->then(probe, false);
        return;
    }
    usage_read(&probe->server->usage, reply);
    uint64_t items = 1;
    uint64_t clock = 0;
    reply_stat(reply, "curr_items", &items);
    reply_stat(reply, "uptime", &found->uptime);
    if (reply_stat(reply, "time", &clock))
        probe->server->clock_offset = (int64_t)(clock - (uint64_t)time(NULL));
    found->is_empty = items == 0;
    found->identity = reply_identity(reply);
    if (found->identity == 0) {
        conclude(found, probe);
        return;
    }
    struct request request;
    request_init(&request, &verbs[VERB_STATS], SLICE("settings"));
    probe_send(probe, &request, on_settings);
}

void identify(struct identification *identification, struct probe *probe,
              const struct dialect *dialect, probe_ending *then)
{
    identification->then = then;
    identification->dialect = *dialect;
    identification->is_empty = false;
    identification->ticket = journal_summarise(probe->server->journal).ticket;
    probe->step = identification;
    struct request request;
    request_init(&request, &verbs[VERB_STATS], SLICE(""));
    probe_send(probe, &request, on_stats);
}

void identify_without_stats(struct identification *identification, struct probe *probe,
                            const struct dialect *dialect)
{
    identification->dialect = *dialect;
    identification->is_empty = false;
    probe->server->remembered = 0;
    probe->server->usage.figures[USAGE_LIMIT] = 0;
    adopt_dialect(probe->server, dialect);
}
