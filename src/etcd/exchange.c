/*   start --no token--> log_in --> on_login --> ask --> on_reply ---------> finish
 *     |                   ^                     ^  |       |                  ^
 *     +--a token, or no login is set------------+  +--> on_stream --an error--+
 *                         |                                |
 *                         +-----once, for a bad token------+
 */
#include "etcd/exchange.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "etcd/answer.h"
#include "etcd/encoding.h"
#include "net/loop.h"

static const char *const paths[] = {
    [ETCD_COMMIT] = "/v3/kv/txn",
    [ETCD_GRANT] = "/v3/lease/grant",
    [ETCD_KEEP_ALIVE] = "/v3/lease/keepalive",
    [ETCD_REVOKE] = "/v3/lease/revoke",
    [ETCD_WATCH] = "/v3/watch",
};

struct exchange {
    struct list listed;
    struct etcd_gateway *gateway;
    struct etcd_order order;
    char *body;
    char *login_body;
    struct etcd_link *link;
    struct event *deadline;
    uint64_t turn;
    uint64_t login_version;
    size_t searched; /* bytes of a stream that have no line end */
    bool has_retried;
    bool is_delivering; /* a watch's callback is running, so it may not be freed */
    bool is_cancelled;
};

static void ask(struct exchange *exchange, const char *token);

/* Takes `request`. */
static char *write_body(json_t *request)
{
    char *body = must(json_dumps(request, JSON_COMPACT));
    json_decref(request);
    return body;
}

/* Ending */

static void discard(struct exchange *exchange)
{
    list_remove(&exchange->listed);
    exchange->is_cancelled = true;
    if (exchange->is_delivering)
        return;
    etcd_gateway_return_link(exchange->gateway, exchange->link, exchange->turn);
    event_free(exchange->deadline);
    free(exchange->body);
    free(exchange->login_body);
    free(exchange);
}

static void finish(struct exchange *exchange, const struct etcd_reply *reply)
{
    struct etcd_order order = exchange->order;
    discard(exchange);
    order.callback(order.context, reply);
}

static void fail(struct exchange *exchange, enum etcd_outcome outcome, const char *cause)
{
    char *error = must_format("etcd at %s: %s", exchange->link->host->url, cause);
    if (outcome == ETCD_FAILED) {
        etcd_gateway_leave(exchange->gateway, exchange->turn);
        etcd_exchange_review_watch(exchange->gateway);
    }
    bool is_refusal = outcome == ETCD_REFUSED || outcome == ETCD_NEEDS_LOGIN;
    finish(exchange, &(struct etcd_reply){.error = error, .is_refusal = is_refusal});
    free(error);
}

static void on_deadline(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct exchange *exchange = argument;
    bool is_left =
        exchange->order.method == ETCD_WATCH && exchange->turn != exchange->gateway->turn;
    fail(exchange, ETCD_FAILED,
         is_left ? "the watch was given up, after another request's failure or a reload"
                 : etcd_link_give_up(exchange->link));
}

/* Reads and drains the first `size` bytes of the reply. */
static void take_answer(struct exchange *exchange, size_t size, struct etcd_answer *answer)
{
    struct etcd_link *link = exchange->link;
    const char *text = size > 0 ? must(evbuffer_pullup(link->reply, (ev_ssize_t)size)) : "";
    etcd_answer_init(answer, link->status, (struct slice){text, size}, exchange->gateway->user);
    evbuffer_drain(link->reply, size);
}

/* Returns false if there is none yet, or if the exchange has failed for want of one. */
static bool take_whole_answer(struct exchange *exchange, struct etcd_answer *answer)
{
    struct etcd_link *link = exchange->link;
    if (link->problem) {
        fail(exchange, ETCD_FAILED, link->problem);
        return false;
    }
    if (link->has_ended)
        take_answer(exchange, evbuffer_get_length(link->reply), answer);
    return link->has_ended;
}

/* Logging in */

static void on_login(void *context)
{
    struct exchange *exchange = context;
    struct etcd_gateway *gateway = exchange->gateway;
    struct etcd_answer answer;
    if (!take_whole_answer(exchange, &answer))
        return;
    if (answer.outcome == ETCD_DONE || answer.outcome == ETCD_HAS_NO_LOGINS) {
        const char *token = json_string_value(json_object_get(answer.result, "token"));
        if (exchange->turn == gateway->turn && exchange->login_version == gateway->login_version)
            etcd_gateway_set_token(gateway, token ? token : "");
        ask(exchange, token);
    } else {
        fail(exchange, answer.outcome, answer.cause);
    }
    etcd_answer_fini(&answer);
}

static void log_in(struct exchange *exchange)
{
    const struct etcd_gateway *gateway = exchange->gateway;
    free(exchange->login_body);
    exchange->login_body = write_body(
        must(json_pack("{ss ss}", "name", gateway->user, "password", gateway->password)));
    exchange->login_version = gateway->login_version;
    etcd_link_post(exchange->link, "/v3/auth/authenticate", NULL, exchange->login_body, on_login,
                   exchange);
}

static void retry_or_fail(struct exchange *exchange, const struct etcd_answer *answer)
{
    if (answer->outcome != ETCD_NEEDS_LOGIN || !exchange->gateway->user || exchange->has_retried) {
        fail(exchange, answer->outcome, answer->cause);
        return;
    }
    exchange->has_retried = true;
    /* etcd keeps the stream of a refused watch open. */
    if (!exchange->link->has_ended) {
        struct etcd_link *fresh = etcd_link_new(exchange->link->host);
        etcd_link_free(exchange->link);
        exchange->link = fresh;
        loop_set_timer(exchange->deadline, exchange->order.timeout);
    }
    log_in(exchange);
}

/* A request */

static struct etcd_reply reply_of(enum etcd_method method, const struct etcd_answer *answer)
{
    struct etcd_reply reply = {.revision = answer->revision,
                               .has_succeeded = true,
                               .pairs = answer->pairs,
                               .pair_count = answer->pair_count};
    if (method == ETCD_COMMIT)
        reply.has_succeeded = json_is_true(json_object_get(answer->result, "succeeded"));
    else if (method == ETCD_KEEP_ALIVE)
        reply.has_succeeded = etcd_decode_number(json_object_get(answer->result, "TTL")) > 0;
    else if (method == ETCD_GRANT)
        reply.lease = etcd_decode_number(json_object_get(answer->result, "ID"));
    return reply;
}

static void on_reply(void *context)
{
    struct exchange *exchange = context;
    enum etcd_method method = exchange->order.method;
    struct etcd_answer answer;
    if (!take_whole_answer(exchange, &answer))
        return;
    if (answer.outcome == ETCD_DONE ||
        (answer.outcome == ETCD_HAS_NO_LEASE && method != ETCD_COMMIT)) {
        struct etcd_reply reply = reply_of(method, &answer);
        finish(exchange, &reply);
    } else {
        retry_or_fail(exchange, &answer);
    }
    etcd_answer_fini(&answer);
}

/* A watch. The functions that return a bool say whether it still reads the same stream. */

static bool deliver(struct exchange *exchange, const struct etcd_answer *answer)
{
    exchange->is_delivering = true;
    for (size_t next = 0; next < answer->pair_count && !exchange->is_cancelled;) {
        struct etcd_reply reply = {.revision = answer->pairs[next].modified,
                                   .has_succeeded = true,
                                   .pairs = &answer->pairs[next]};
        for (; next < answer->pair_count && answer->pairs[next].modified == reply.revision; next++)
            reply.pair_count++;
        exchange->order.callback(exchange->order.context, &reply);
    }
    exchange->is_delivering = false;
    if (!exchange->is_cancelled)
        return true;
    discard(exchange);
    return false;
}

static bool follow(struct exchange *exchange, const struct etcd_answer *answer)
{
    if (answer->outcome != ETCD_DONE) {
        retry_or_fail(exchange, answer);
        return false;
    }
    /* etcd would wait in silence until it got that far. */
    if (json_object_get(answer->result, "created") && answer->revision < exchange->order.revision) {
        fail(exchange, ETCD_DECLINED, "it is behind the revision to watch from");
        return false;
    }
    /* To start again would repeat these events. */
    exchange->has_retried |= answer->pair_count > 0;
    if (exchange->turn == exchange->gateway->turn)
        event_del(exchange->deadline);
    return deliver(exchange, answer);
}

/* The size of the next line with its end, or 0. */
static size_t measure_line(struct exchange *exchange)
{
    const struct etcd_link *link = exchange->link;
    size_t size = evbuffer_get_length(link->reply);
    struct evbuffer_ptr at;
    evbuffer_ptr_set(link->reply, &at, exchange->searched, EVBUFFER_PTR_SET);
    at = evbuffer_search(link->reply, "\n", 1, &at);
    exchange->searched = at.pos < 0 ? size : 0;
    if (at.pos >= 0)
        return (size_t)at.pos + 1;
    if (!link->has_ended || link->problem)
        return 0;
    exchange->searched = 0;
    return size;
}

static void on_stream(void *context)
{
    struct exchange *exchange = context;
    const struct etcd_link *link = exchange->link;
    if (link->status != HTTP_OK) {
        on_reply(exchange);
        return;
    }
    for (size_t size; (size = measure_line(exchange)) > 0;) {
        struct etcd_answer answer;
        take_answer(exchange, size, &answer);
        bool goes_on = follow(exchange, &answer);
        etcd_answer_fini(&answer);
        if (!goes_on)
            return;
    }
    if (link->has_ended)
        fail(exchange, ETCD_FAILED, link->problem ? link->problem : "it has ended the watch");
}

/* Starting and cancelling */

static void ask(struct exchange *exchange, const char *token)
{
    enum etcd_method method = exchange->order.method;
    etcd_link_post(exchange->link, paths[method], token, exchange->body,
                   method == ETCD_WATCH ? on_stream : on_reply, exchange);
}

void etcd_exchange_start(struct etcd_gateway *gateway, struct etcd_order order)
{
    struct exchange *exchange = must_calloc(1, sizeof *exchange);
    *exchange =
        (struct exchange){.gateway = gateway,
                          .order = order,
                          .body = write_body(order.request),
                          .link = etcd_gateway_take_link(gateway),
                          .deadline = must(evtimer_new(gateway->loop->base, on_deadline, exchange)),
                          .turn = gateway->turn};
    list_append(&gateway->exchanges, &exchange->listed);
    loop_set_timer(exchange->deadline, order.timeout);
    /* A login is slow by design, so a keep-alive has one only if etcd asks for it. */
    if (gateway->user && !gateway->token && order.method != ETCD_KEEP_ALIVE)
        log_in(exchange);
    else
        ask(exchange, gateway->token);
}

static struct exchange *find_watch(const struct etcd_gateway *gateway)
{
    LIST_EACH (listed, &gateway->exchanges) {
        struct exchange *exchange = CONTAINER_OF(listed, struct exchange, listed);
        if (exchange->order.method == ETCD_WATCH)
            return exchange;
    }
    return NULL;
}

void etcd_exchange_cancel_all(struct etcd_gateway *gateway)
{
    LIST_EACH (listed, &gateway->exchanges)
        discard(CONTAINER_OF(listed, struct exchange, listed));
}

void etcd_exchange_cancel_watch(struct etcd_gateway *gateway)
{
    struct exchange *watch = find_watch(gateway);
    if (watch)
        discard(watch);
}

void etcd_exchange_review_watch(struct etcd_gateway *gateway)
{
    struct exchange *watch = find_watch(gateway);
    if (watch && watch->turn != gateway->turn)
        loop_set_timer(watch->deadline, 0);
}
