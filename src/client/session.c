#include "client/session.h"

#include <stdlib.h>

#include "backend/backend.h"
#include "base/inlining.h"
#include "base/log.h"
#include "client/key_watch.h"
#include "client/server_totals.h"
#include "copies/agreement.h"
#include "copies/flush.h"
#include "hot/hot_cache.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/binary_write.h"
#include "protocol/dialect.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "zones/zones.h"

#define ERROR_RESERVED "CLIENT_ERROR this key is reserved by mcring\r\n"
#define ERROR_ONLY_PREFIX "CLIENT_ERROR this key is only a prefix that mcring strips\r\n"

/* Returns `sent`, or else `room` with the key as servers store it. */
__attribute__((noinline)) static struct request *strip(const struct session *session,
                                                       struct request *sent, struct request *room)
{
    const struct server_map *map = &session->host->router->current->map;
    int pool = server_map_listener_pool(map, session->replies.listener);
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
static ALWAYS_INLINE struct slot *reserve(struct session *session, const struct request *sent,
                                          const struct request *request,
                                          enum reservation reservation, bool ends_get,
                                          const char *verdict)
{
    struct slot *slot =
        reply_queue_reserve(&session->replies, sent, request->key.size, reservation);
    slot->since = sent->verb->syntax == SYNTAX_KEYS ? session->get_started : slot->request.started;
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
    if (!reply_queue_admits(&session->replies))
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
        struct slot *slot = reserve(session, request, request, RESERVATION_PLACE, ends_get, "");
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

/* How a request reaches its servers. It lasts until the end of the turn. */
struct path {
    enum {
        PATH_POOL,
        PATH_ZONES,
        PATH_COPY, /* the proxy has one of its own */
        PATH_REFUSED,
        PATH_GONE,
    } kind;
    unsigned pool;
    bool may_fetch;      /* a value may pass through for it */
    bool may_move;       /* even one that the client did not ask for */
    struct hot_read hot; /* its request is NULL unless the cache is to count it */
    struct zone_key key;
    struct pool_target target;
};

static bool may_use_zones(struct session *session, const struct request *request, struct path *path)
{
    const struct snapshot *snapshot = session->host->router->current;
    if (!zones_are_needed(&path->key, &session->caller))
        return false;
    path->kind = PATH_ZONES;
    path->may_fetch = zones_may_fetch(&path->key, request);
    path->may_move = snapshot->handover_count > 0;
    return true;
}

static bool may_use_copy(struct session *session, const struct request *request, struct path *path)
{
    struct hot_cache *cache = session->host->hot_cache;
    if (!cache || zone_key_pool(&path->key)->hot_key_ttl <= 0 || !hot_cache_suits(request))
        return false;
    path->hot = (struct hot_read){session->replies.listener, path->key.first, .request = request};
    path->kind = PATH_COPY;
    return hot_cache_find(cache, &path->hot);
}

__attribute__((noinline)) static bool
has_other_path(struct session *session, const struct request *request, struct path *path)
{
    path->key = zone_key_of(session->host->router, session->replies.listener, request->key);
    path->pool = (unsigned)path->key.first;
    return zone_key_pool(&path->key) &&
           (may_use_copy(session, request, path) || may_use_zones(session, request, path));
}

/* Returns false if the request has to wait, and then `resume` is run later. */
static ALWAYS_INLINE bool find_path(struct session *session, const struct request *request,
                                    struct path *path)
{
    struct router *router = session->host->router;
    int pool = server_map_listener_pool(&router->current->map, session->replies.listener);
    path->may_fetch = request->verb->fetches_value;
    path->may_move = false;
    path->hot.request = NULL;
    if (pool == SERVER_MAP_POOL_GONE) {
        path->kind = is_forbidden(request->key) ? PATH_REFUSED : PATH_GONE;
        path->may_fetch = false;
        return true;
    }
    if ((router->current->config->has_zones || session->caller.queued > 0 ||
         session->host->hot_cache) &&
        !is_forbidden(request->key) && has_other_path(session, request, path))
        return path->kind == PATH_COPY || zones_admit(&path->key, &session->resume);
    enum pool_readiness readiness = pool_target_find(
        &path->target, router, session->replies.listener, pool, request, &session->resume);
    if (readiness == POOL_WAIT)
        return false;
    path->kind = readiness == POOL_READY && !is_forbidden(request->key) ? PATH_POOL : PATH_REFUSED;
    path->pool = path->target.destination.pool;
    path->may_move = pool_target_may_fetch(&path->target);
    path->may_fetch |= path->may_move;
    return true;
}

__attribute__((noinline)) static void answer_from_copy(struct session *session, struct slot *slot,
                                                       const struct path *path)
{
    const struct router *router = session->host->router;
    struct reply reply;
    hot_cache_answer(&path->hot, &reply);
    slot->request.pool_stats = &router->current->pool_stats[path->pool][router->number];
    counter_add(&slot->request.pool_stats->hot_hits, 1);
    pool_request_finish(&slot->request, &reply);
}

static ALWAYS_INLINE void start(struct session *session, struct slot *slot, struct path *path,
                                const struct request *request)
{
    struct client_host *host = session->host;
    struct window *window = &session->replies.window;
    slot->is_held = path->kind == PATH_COPY;
    if (host->watches_keys && path->kind < PATH_REFUSED)
        key_watch_start(host, slot, path->pool, request);
    /* However many windows a get takes, it waits for a failed server only once. */
    int64_t since = request->verb->syntax == SYNTAX_KEYS ? slot->since : INT64_MAX;
    if (path->kind == PATH_POOL &&
        pool_request_send(&slot->request, host->router, &path->target, request, since)) {
        window->copied_bytes += slot->request.held;
    } else if (path->kind == PATH_ZONES) {
        size_t held = zones_send(&path->key, &session->caller, &slot->request, request);
        window->copied_bytes += held;
    } else if (path->kind == PATH_COPY) {
        answer_from_copy(session, slot, path);
    } else if (path->kind == PATH_REFUSED) {
        refuse(session, slot, request);
    } else {
        pool_request_finish(&slot->request, NULL);
    }
    if (path->hot.request)
        hot_cache_count(host->hot_cache, &path->hot);
}

/* Others would wait too long behind a wrong guess if a server owed any number of them. */
static inline bool may_speculate(const struct session *session, struct path *path,
                                 const struct request *request)
{
    if (path->may_move || !window_admits(&session->replies.window, RESERVATION_SPECULATIVE))
        return false;
    if (path->kind == PATH_COPY)
        return true;
    const struct backend *backend =
        path->kind == PATH_POOL ? path->target.backend : zone_read_backend(&path->key, request);
    return !backend || !backend_is_crowded(backend);
}

static inline enum reservation safe_reservation(const struct path *path)
{
    return path->may_fetch ? RESERVATION_SAFE : RESERVATION_PLACE;
}

/* `is_safe` if the window has room for that reservation. Returns RESERVATION_COUNT if the request
 * has to wait for the client's earlier ones. */
static ALWAYS_INLINE enum reservation choose_reservation(struct session *session, struct path *path,
                                                         const struct request *request,
                                                         bool is_repeatable, bool is_safe)
{
    if (is_safe && session->replies.window.speculative_slots == 0)
        return safe_reservation(path);
    if (is_repeatable && may_speculate(session, path, request))
        return RESERVATION_SPECULATIVE;
    return is_safe && !reply_queue_speculates_on(&session->replies, request->key)
               ? safe_reservation(path)
               : RESERVATION_COUNT;
}

enum step session_send(struct session *session, struct request *request, bool ends_get,
                       const char *verdict)
{
    if (is_denied(session, request))
        return deny(session, request, ends_get);
    const struct request *sent = request;
    struct request stripped;
    if (session_config(session)->has_strip)
        request = strip(session, request, &stripped);
    struct path path;
    if (!find_path(session, request, &path))
        return STEP_HELD;
    bool is_repeatable = path.kind < PATH_REFUSED && effect_is_repeatable(request);
    struct window *window = &session->replies.window;
    if (path.may_fetch && !window->has_had_values) {
        const struct snapshot *snapshot = session->host->router->current;
        window_seed(window, snapshot->pool_stats[path.pool], snapshot->book->routers);
    }
    enum reservation reservation = choose_reservation(
        session, &path, request, is_repeatable, window_admits(window, safe_reservation(&path)));
    if (reservation == RESERVATION_COUNT)
        return STEP_HELD;
    struct slot *slot = reserve(session, sent, request, reservation, ends_get, verdict);
    slot->is_repeatable = is_repeatable;
    request->is_speculative = reservation == RESERVATION_SPECULATIVE;
    start(session, slot, &path, request);
    return STEP_DONE;
}

void session_repeat(struct session *session)
{
    struct reply_queue *queue = &session->replies;
    struct slot *slot = queue->first;
    while (queue->taken_back > 0 && slot->state != SLOT_SURPLUS) {
        if (slot->state != SLOT_DUE) {
            slot = slot->next;
            continue;
        }
        struct request request;
        struct path path;
        slot_recall(slot, &request);
        bool is_first = slot == queue->first;
        if (!find_path(session, &request, &path))
            return;
        enum reservation reservation =
            choose_reservation(session, &path, &request, path.kind < PATH_REFUSED,
                               window_readmits(&queue->window, is_first));
        if (reservation == RESERVATION_COUNT)
            return;
        reply_queue_repeat(slot, reservation);
        request.is_speculative = reservation == RESERVATION_SPECULATIVE;
        unsigned left = queue->taken_back;
        start(session, slot, &path, &request);
        /* If it was answered at once, it may be gone, or have had earlier ones taken back. */
        if (is_first || queue->taken_back != left)
            slot = queue->first;
    }
}

void session_expect(const struct session *session, struct slice key)
{
    const struct server_map *map = &session->host->router->current->map;
    int pool = server_map_listener_pool(map, session->replies.listener);
    if (pool != SERVER_MAP_POOL_GONE)
        ring_set_prefetch(map->ring_set, pool, key);
}

enum step session_flush(struct session *session, const struct request *request)
{
    struct router *router = session->host->router;
    if (is_denied(session, request))
        return deny(session, request, false);
    if (session->replies.first || !reply_queue_admits(&session->replies) ||
        !router_is_settled(router, &session->resume))
        return STEP_HELD;
    if (agreement_await(router, agreement_is_awaited(router), &session->resume) == AGREEMENT_WAITS)
        return STEP_HELD;
    struct slot *slot = reply_queue_reserve(&session->replies, request, 0, RESERVATION_PLACE);
    if (session->host->watches_keys)
        key_watch_flush(session->host, slot);
    session->is_flushing = true;
    char *who = login_describe(&session->login, session->replies.stream);
    log_line(LOG_INFO, "flush_all from client %s", who);
    free(who);
    flush_start(router, session->replies.listener, request->exptime, &slot->request.call);
    return STEP_DONE;
}

bool session_stats(struct session *session, struct slice group, char text[STATS_SIZE_MAX])
{
    if (session->replies.first)
        return false;
    struct totals totals;
    session->host->get_totals(session->host, &totals);
    server_totals_add(&totals.servers, session->host->router->current, session->replies.listener);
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
