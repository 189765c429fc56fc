#include "client/session.h"

#include <stdlib.h>

#include "base/log.h"
#include "client/server_totals.h"
#include "copies/agreement.h"
#include "copies/flush.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/binary_write.h"
#include "protocol/dialect.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "zones/zones.h"

#define ERROR_RESERVED "CLIENT_ERROR this key is reserved by mcring\r\n"
#define ERROR_ONLY_PREFIX "CLIENT_ERROR this key is only a prefix that mcring strips\r\n"
#define ERROR_PARTIAL "SERVER_ERROR not every server was flushed\r\n"

/* Returns `sent`, or else `room` with the key as servers store it. */
__attribute__((noinline)) static const struct request *
strip(const struct session *session, const struct request *sent, struct request *room)
{
    const struct server_map *map = &session->host->router->current->map;
    int pool = server_map_listener_pool(map, session->listener);
    struct slice stored = ring_set_resolve(map->ring_set, pool, sent->key).stored;
    if (stored.size == sent->key.size)
        return sent;
    memcpy(room, sent, offsetof(struct request, flags) + sent->flag_count * sizeof *sent->flags);
    room->key = stored;
    return room;
}

static inline bool is_forbidden(struct slice stored)
{
    return stored.size == 0 || key_is_reserved(stored);
}

/* `request` is `sent` itself, unless its key was stripped. */
static inline struct slot *reserve(struct session *session, const struct request *sent,
                                   const struct request *request, bool is_fetch, bool ends_get,
                                   const char *verdict)
{
    struct slot *slot = reply_queue_reserve(&session->replies, sent, is_fetch);
    if (request != sent)
        slot_strip_key(slot, request->key.size);
    slot->ends_get = ends_get;
    slot->is_get_refused = session->is_get_refused;
    slot->is_get_denied = session->is_get_denied;
    if (verdict)
        slot_set_verdict(slot, verdict);
    return slot;
}

/* Answers a request that no server is to see. A read of a forbidden key misses. */
__attribute__((noinline)) static void refuse(struct session *session, struct slot *slot,
                                             const struct request *request)
{
    static const struct reply end = {.kind = REPLY_END};
    bool is_bad_key = is_forbidden(request->key);
    const char *error = request->key.size == 0 ? ERROR_ONLY_PREFIX : ERROR_RESERVED;
    bool is_read = request->verb->misses & (REPLY_BIT(REPLY_END) | REPLY_BIT(REPLY_EN));
    if (request->verb->syntax == SYNTAX_KEYS && !request->echo.is_binary) {
        session->is_get_refused |= !is_bad_key;
        slot->is_get_refused = session->is_get_refused;
        pool_request_finish(&slot->request, &end);
        return;
    }
    if (!request->noreply && !(is_bad_key && is_read))
        slot_set_verdict(slot, is_bad_key ? error : ERROR_UNSUPPORTED);
    pool_request_finish(&slot->request, NULL);
}

/* Answers a request that the user may not make. In a binary multi-get the key just misses, since
 * clients take a response without a key for the end. */
__attribute__((noinline)) static enum step deny(struct session *session,
                                                const struct request *request, bool ends_get)
{
    static const struct reply end = {.kind = REPLY_END};
    if (!reply_queue_admits(&session->replies, false))
        return STEP_HELD;
    counter_add(&session->host->counters.refusals[REFUSAL_DENIED], 1);
    char *who = login_describe(&session->login, session->replies.stream);
    LOG_LIMITED(LOG_WARNING, "client %s was denied %s, by its `access` or `prefixes`", who,
                request->verb->name.data);
    free(who);

    char room[BINARY_WRITE_MAX];
    if (request->echo.is_binary) {
        if (!binary_is_quiet_read(request->echo))
            reply_queue_say(
                &session->replies,
                slice_between(room, binary_write_error(room, request->echo, BINARY_FORBIDDEN)));
    } else if (request->verb->syntax == SYNTAX_KEYS) {
        session->is_get_denied = true;
        struct slot *slot = reserve(session, request, request, false, ends_get, "");
        pool_request_finish(&slot->request, &end);
    } else if (!request->noreply) {
        reply_queue_say(&session->replies, SLICE(REPLY_DENIED));
    }
    return STEP_DONE;
}

/* Whatever a client asks of a server passes this first. */
static inline bool is_denied(const struct session *session, const struct request *request)
{
    return session->login.is_checked && !login_allows(&session->login, request);
}

/* Returns false if the request is for a pool without zones. */
__attribute__((noinline)) static bool send_to_zones(struct session *session,
                                                    const struct request *sent,
                                                    const struct request *request, bool ends_get,
                                                    const char *verdict, enum step *step)
{
    struct zone_key key = {
        .router = session->host->router, .listener = session->listener, .key = request->key};
    zone_key_route(&key);
    if (is_forbidden(request->key) || !zones_are_needed(&key, &session->caller))
        return false;
    bool is_fetch = zones_may_fetch(&key, request);
    *step = STEP_HELD;
    if (!reply_queue_admits(&session->replies, is_fetch) || !zones_admit(&key, &session->resume))
        return true;
    struct slot *slot = reserve(session, sent, request, is_fetch, ends_get, verdict);
    size_t held = zones_send(&key, &session->caller, &slot->request, request);
    session->replies.copied_bytes += held;
    *step = STEP_DONE;
    return true;
}

enum step session_send(struct session *session, const struct request *request, bool ends_get,
                       const char *verdict)
{
    struct router *router = session->host->router;
    if (is_denied(session, request))
        return deny(session, request, ends_get);
    const struct request *sent = request;
    struct request stripped;
    if (router->current->config->has_strip)
        request = strip(session, sent, &stripped);
    enum step step;
    if ((router->current->config->has_zones || session->caller.queued > 0) &&
        send_to_zones(session, sent, request, ends_get, verdict, &step))
        return step;
    bool is_fetch = request->verb->fetches_value;
    if (!reply_queue_admits(&session->replies, is_fetch))
        return STEP_HELD;
    int pool = server_map_listener_pool(&router->current->map, session->listener);
    struct pool_target target;
    enum pool_readiness readiness = POOL_READY;
    if (pool != SERVER_MAP_POOL_GONE) {
        readiness =
            pool_target_find(&target, router, session->listener, pool, request, &session->resume);
        if (readiness == POOL_WAIT ||
            (pool_target_may_fetch(&target) && !reply_queue_admits(&session->replies, true)))
            return STEP_HELD;
        is_fetch |= pool_target_may_fetch(&target);
    }

    struct slot *slot = reserve(session, sent, request, is_fetch, ends_get, verdict);
    /* However many windows a get takes, it waits for a failed server only once. */
    int64_t since = request->verb->syntax == SYNTAX_KEYS ? session->get_started : INT64_MAX;
    if (readiness == POOL_UNSUPPORTED || is_forbidden(request->key))
        refuse(session, slot, request);
    else if (pool != SERVER_MAP_POOL_GONE &&
             pool_request_send(&slot->request, router, &target, request, since))
        session->replies.copied_bytes += slot->request.held;
    else
        pool_request_finish(&slot->request, NULL);
    return STEP_DONE;
}

void session_expect(const struct session *session, struct slice key)
{
    const struct server_map *map = &session->host->router->current->map;
    int pool = server_map_listener_pool(map, session->listener);
    if (pool != SERVER_MAP_POOL_GONE)
        ring_set_prefetch(map->ring_set, pool, key);
}

enum step session_flush(struct session *session, const struct request *request)
{
    struct router *router = session->host->router;
    if (is_denied(session, request))
        return deny(session, request, false);
    if (session->replies.first || !reply_queue_admits(&session->replies, false) ||
        !router_is_settled(router, &session->resume))
        return STEP_HELD;
    if (agreement_await(router, agreement_is_awaited(router), &session->resume) == AGREEMENT_WAITS)
        return STEP_HELD;
    struct slot *slot = reply_queue_reserve(&session->replies, request, false);
    if (slot->failure.size > 0)
        slot->failure = SLICE(ERROR_PARTIAL);
    session->is_flushing = true;
    char *who = login_describe(&session->login, session->replies.stream);
    log_line(LOG_INFO, "flush_all from client %s", who);
    free(who);
    flush_start(router, session->listener, request->exptime, &slot->request.call);
    return STEP_DONE;
}

bool session_stats(struct session *session, struct slice group, char text[STATS_SIZE_MAX])
{
    if (session->replies.first)
        return false;
    struct totals totals;
    session->host->get_totals(session->host, &totals);
    server_totals_add(&totals.servers, session->host->router->current, session->listener);
    stats_reply_write(text, group, &totals, session_config(session));
    return true;
}

const struct config *session_config(const struct session *session)
{
    return session->host->router->current->config;
}

void session_complain(const struct session *session, enum refusal refusal, const char *reason)
{
    counter_add(&session->host->counters.refusals[refusal], 1);
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_WARNING, "closing client %s: %s",
                socket_peer(session->replies.stream->socket, peer), reason);
}
