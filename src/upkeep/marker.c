/* A marker has no value. That of a join has a random number as its flags, which is odd if the
 * server was empty. Proxies of different releases read each other's markers, so this is a stored
 * format. */
#include "upkeep/marker.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "proxy/router.h"
#include "route/server.h"

#define JOIN_KEY SLICE(RESERVED_PREFIX "joined")
#define PURGE_KEY SLICE(RESERVED_PREFIX "purge")
#define WAS_EMPTY 1U
/* In seconds. It is short, or the marker of one join could be taken for that of the next. */
#define LIFETIME 15
#define TOUCH_PERIOD (4 * SECOND)
#define KEPT_LEAST (60 * SECOND)

static struct marker *marker_of(struct probe *probe)
{
    return probe->step;
}

static void send_one(struct probe *probe, enum verb_id verb, struct slice key,
                     probe_handler *handler)
{
    struct request request;
    request_init(&request, &verbs[verb], key);
    request.value = SLICE("");
    request.exptime = verb == VERB_GETS ? 0 : LIFETIME;
    probe_send(probe, &request, handler);
}

static void finish(struct probe *probe, const struct reply *reply)
{
    marker_of(probe)->then(probe, reply != NULL);
}

/* A join: gets --> add, or cas over that of an earlier join --> gets */

static void announce_old_items(struct server *server)
{
    server->purge_cause = "it joined with items";
    LOG_LIMITED(LOG_INFO, "server %s may hold items from before it joined; they are not served",
                server->name);
}

void marker_give_up(struct probe *probe)
{
    if (!probe->server->has_joined)
        return;
    probe->server->has_joined = false;
    announce_old_items(probe->server);
    journal_mark_all(probe->server->journal);
}

static void adopt(struct marker *marker, struct probe *probe, const struct reply *reply)
{
    struct server *server = probe->server;
    const struct config_pool *pool =
        &probe->router->current->config->pools[probe_endpoint(probe)->pool];
    marker->touched_at = probe_now(probe);
    marker->kept_until = marker->touched_at + MAX(era_readable_for(pool), KEPT_LEAST);
    server->marker = reply_client_flags(reply);
    server->has_joined = false;
    if (server->marker & WAS_EMPTY)
        return;
    announce_old_items(server);
    journal_mark_older(server->journal,
                       dialect_has(&server->dialect, HAS_CAS_ORDER) ? reply_cas(reply) : 0);
}

static void on_join_read(struct probe *probe, const struct reply *reply);

static void on_join_stored(struct probe *probe, const struct reply *reply)
{
    if (reply)
        send_one(probe, VERB_GETS, JOIN_KEY, on_join_read);
    else
        finish(probe, reply);
}

static void store_join(struct marker *marker, struct probe *probe, const struct reply *found)
{
    struct request request;
    uint64_t cas = reply_cas(found);
    enum verb_id replacing = cas != 0 ? VERB_CAS : VERB_SET;
    request_init(&request, &verbs[found->kind == REPLY_VALUE ? replacing : VERB_ADD], JOIN_KEY);
    request.value = SLICE("");
    request.exptime = LIFETIME;
    request.number = cas;
    request.client_flags = (1 + arc4random_uniform(INT32_MAX)) * 2 + marker->is_server_empty;
    marker->has_stored = true;
    probe_send(probe, &request, on_join_stored);
}

static void on_join_read(struct probe *probe, const struct reply *reply)
{
    struct marker *marker = marker_of(probe);
    if (!reply || !probe_endpoint(probe)->server) {
        finish(probe, NULL);
        return;
    }
    if (reply->kind == REPLY_VALUE && reply_client_flags(reply) != probe->server->marker) {
        adopt(marker, probe, reply);
    } else if (!marker->has_stored) {
        store_join(marker, probe, reply);
        return;
    } else if (marker->is_server_empty) {
        probe->server->has_joined = false;
    } else {
        marker_give_up(probe);
    }
    finish(probe, reply);
}

/* A purge: set --> gets */

static void on_purge_read(struct probe *probe, const struct reply *reply)
{
    if (reply && reply->kind == REPLY_VALUE)
        journal_set_cutoff(probe->server->journal, marker_of(probe)->ticket, reply_cas(reply));
    finish(probe, reply);
}

static void on_purge_stored(struct probe *probe, const struct reply *reply)
{
    if (reply && reply->kind == REPLY_STORED)
        send_one(probe, VERB_GETS, PURGE_KEY, on_purge_read);
    else
        finish(probe, reply);
}

static bool needs_cutoff(struct marker *marker, const struct server *server)
{
    if (dialect_has(&server->dialect, CAN_LIST) || !dialect_has(&server->dialect, HAS_CAS_ORDER) ||
        server->owes_flush)
        return false;
    struct journal_summary journal = journal_summarise(server->journal);
    marker->ticket = journal.ticket;
    return journal.needs_purge && journal.cutoff == 0;
}

void marker_attend(struct marker *marker, struct probe *probe, bool is_server_empty,
                   probe_ending *then)
{
    int64_t now = probe_now(probe);
    bool is_listed = probe_endpoint(probe)->is_listed;
    marker->then = then;
    marker->is_server_empty = is_server_empty;
    marker->has_stored = false;
    probe->step = marker;
    if (!dialect_has(&probe->server->dialect, IS_CACHE))
        marker_give_up(probe);
    if (probe->server->has_joined) {
        send_one(probe, VERB_GETS, JOIN_KEY, on_join_read);
    } else if (is_listed && needs_cutoff(marker, probe->server)) {
        send_one(probe, VERB_SET, PURGE_KEY, on_purge_stored);
    } else if (is_listed && now < marker->kept_until && now - marker->touched_at > TOUCH_PERIOD) {
        marker->touched_at = now;
        send_one(probe, VERB_TOUCH, JOIN_KEY, finish);
    } else {
        then(probe, true);
    }
}
