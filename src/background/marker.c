/* The value of a join's marker is the fields of `struct join`, in decimal and apart by spaces.
 * Proxies of different releases read each other's markers, so this is a stored format. */
#include "background/marker.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "background/membership.h"
#include "base/clock.h"
#include "config/config.h"
#include "copies/invalidation.h"
#include "copies/router.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "server/server.h"

#define JOIN_KEY SLICE(RESERVED_PREFIX "joined")
#define ORDER_KEY SLICE(RESERVED_PREFIX "order")
#define PURGE_KEY SLICE(RESERVED_PREFIX "purge")
/* In seconds. It is short, since a proxy that missed one join can take its marker for the next's.
 */
#define LIFETIME 15
#define TOUCH_PERIOD (4 * SECOND)
#define KEPT_LEAST (60 * SECOND)

struct join {
    uint64_t time; /* by clock_unix */
    struct witness witness;
    uint64_t was_empty;
};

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

void marker_give_up(struct probe *probe)
{
    if (!probe->server->has_joined)
        return;
    probe->server->has_joined = false;
    invalidation_server_joined(probe->server, 0);
}

static bool read_join(struct join *join, const struct reply *reply)
{
    if (reply->kind != REPLY_VALUE)
        return false;
    struct slice rest = reply_value(reply);
    return slice_to_number(slice_next_word(&rest), INT64_MAX - 1, &join->time) &&
           slice_to_number(slice_next_word(&rest), UINT64_MAX, &join->witness.address) &&
           slice_to_number(slice_next_word(&rest), UINT64_MAX, &join->witness.identity) &&
           slice_to_number(slice_next_word(&rest), 1, &join->was_empty);
}

static bool is_this_join(const struct marker *marker, const struct probe *probe,
                         const struct join *join)
{
    return (int64_t)join->time > membership_absent_since(marker->membership, probe->server) &&
           membership_had_witness(marker->membership, probe->router->current, probe->server,
                                  &join->witness);
}

static void adopt(struct marker *marker, struct probe *probe, const struct join *join, uint64_t cas)
{
    struct server *server = probe->server;
    const struct config_pool *pool =
        &probe->router->current->config->pools[probe_endpoint(probe)->pool];
    marker->touched_at = probe_now(probe);
    marker->kept_until = marker->touched_at + MAX(handover_readable_for(pool), KEPT_LEAST);
    server->marked_at = (int64_t)join->time;
    server->has_joined = false;
    if (join->was_empty)
        return;
    invalidation_server_joined(server, dialect_has(&server->dialect, HAS_CAS_ORDER) ? cas : 0);
}

static void on_join_read(struct probe *probe, const struct reply *reply);

static void on_join_stored(struct probe *probe, const struct reply *reply)
{
    if (reply)
        send_one(probe, VERB_GETS, JOIN_KEY, on_join_read);
    else
        finish(probe, reply);
}

/* Stores the marker's value, unless the item has changed since it was `found`. */
static void store(struct probe *probe, struct slice key, int32_t lifetime,
                  const struct reply *found, probe_handler *handler)
{
    struct request request;
    uint64_t cas = reply_cas(found);
    enum verb_id replacing = cas != 0 ? VERB_CAS : VERB_SET;
    request_init(&request, &verbs[found->kind == REPLY_VALUE ? replacing : VERB_ADD], key);
    request.value = slice_of(marker_of(probe)->value);
    request.exptime = lifetime;
    request.number = cas;
    marker_of(probe)->has_stored = true;
    probe_send(probe, &request, handler);
}

static void store_join(struct marker *marker, struct probe *probe, const struct reply *found)
{
    const struct server *server = probe->server;
    int64_t time = MAX(clock_unix(), membership_absent_since(marker->membership, server) + 1);
    (void)snprintf(marker->value, sizeof marker->value, "%" PRId64 " %" PRIu64 " %" PRIu64 " %d",
                   time, server->witness.address, server->witness.identity,
                   marker->is_server_empty);
    store(probe, JOIN_KEY, LIFETIME, found, on_join_stored);
}

static void on_join_read(struct probe *probe, const struct reply *reply)
{
    struct marker *marker = marker_of(probe);
    if (!reply || !probe_endpoint(probe)->server) {
        finish(probe, NULL);
        return;
    }
    struct join join;
    if (read_join(&join, reply) && is_this_join(marker, probe, &join)) {
        adopt(marker, probe, &join, reply_cas(reply));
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
        invalidation_cutoff_found(probe->server, marker_of(probe)->ticket, reply_cas(reply));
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

/* A cluster's order: gets --> add, or cas over that of an earlier order --> gets
 * The value is the order's number, and whether the server was seen empty after it was given. */

static void on_order_read(struct probe *probe, const struct reply *reply);

static void on_order_stored(struct probe *probe, const struct reply *reply)
{
    if (reply)
        send_one(probe, VERB_GETS, ORDER_KEY, on_order_read);
    else
        finish(probe, reply);
}

static void on_order_read(struct probe *probe, const struct reply *reply)
{
    struct marker *marker = marker_of(probe);
    struct server *server = probe->server;
    if (!reply || !probe_endpoint(probe)->server || marker->order != server->share.order) {
        finish(probe, NULL);
        return;
    }
    uint64_t order = 0;
    struct slice rest = reply_value(reply);
    bool is_found =
        slice_to_number(slice_next_word(&rest), UINT64_MAX, &order) && order >= marker->order;
    if (!is_found && !marker->has_stored) {
        (void)snprintf(marker->value, sizeof marker->value, "%" PRIu64 " %d", marker->order,
                       server->is_pending && marker->is_server_empty);
        store(probe, ORDER_KEY, 0, reply, on_order_stored);
        return;
    }
    uint64_t cutoff =
        is_found && dialect_has(&server->dialect, HAS_CAS_ORDER) ? reply_cas(reply) : 0;
    bool was_empty = is_found && slice_equal(slice_next_word(&rest), SLICE("1"));
    if (server->has_joined && !was_empty)
        invalidation_server_joined(server, cutoff);
    else if (cutoff != 0)
        invalidation_cutoff_found(server, marker->ticket, cutoff);
    server->has_joined = false;
    server->share.is_marked = true;
    finish(probe, reply);
}

static void attend_order(struct marker *marker, struct probe *probe)
{
    struct server *server = probe->server;
    struct journal_summary journal = journal_summarise(server->journal);
    marker->ticket = journal.ticket;
    marker->order = server->share.order;
    if (marker->order != 0 &&
        (server->has_joined || (journal.needs_purge && journal.cutoff == 0))) {
        send_one(probe, VERB_GETS, ORDER_KEY, on_order_read);
        return;
    }
    server->share.is_marked = true;
    marker->then(probe, true);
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
    if (probe->router->current->is_shared) {
        attend_order(marker, probe);
    } else if (probe->server->has_joined) {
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
