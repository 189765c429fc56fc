#include "proxy/dispatch.h"

#include "config/config.h"
#include "protocol/request_parse.h"
#include "proxy/backend.h"
#include "proxy/client.h"
#include "proxy/flush.h"
#include "proxy/stats.h"
#include "proxy/visit.h"
#include "proxy/worker.h"
#include "route/routing.h"
#include "route/server.h"

#define BINARY_MAGIC '\x80'
/* After this many keys, other clients get their turn. */
#define STEPS_MAX 4096
/* A smaller value is sent however long its server's backlog is. The window bounds those. */
#define VALUE_SMALL 1024

enum step {
    STEP_DONE,
    STEP_NEEDS_INPUT,
    STEP_HELD,
    STEP_ENDED,
};

void dispatch_init(struct dispatch *dispatch)
{
    *dispatch = (struct dispatch){.stop_at = UINT64_MAX};
}

/* Returns false if the request fails at once. */
static bool submit(struct client *client, struct slot *slot, const struct request *request,
                   const struct destination *destination, struct backend *backend)
{
    struct router *router = &client->worker->router;
    slot->call.effect = effect_of(request);
    slot->call.pool = destination->pool;
    slot->pool_tally = &router->current->pool_tallies[destination->pool][router->number];
    if (destination->is_guest)
        counter_add(&slot->pool_tally->failovers, 1);
    if (backend) {
        slot->server_tally = backend->tally;
        /* However many windows a get takes, it waits for a failed server only once. */
        if (request->verb->syntax == SYNTAX_KEYS &&
            backend->timed_out_at > client->dispatch.get_started)
            return false;
    } else if (destination->owner != VIEW_NO_ENDPOINT) {
        /* Its owner is out with no stand-in, and is the one to be charged with the failure. */
        slot->server_tally =
            &router->current->endpoints[destination->owner].server->tallies[router->number];
    }
    if (visit_is_needed(router, destination, &slot->call)) {
        reply_queue_charge(
            slot, visit_start(router, client->listener, destination, &slot->call, request));
        return slot->copied > 0;
    }
    return backend && backend_submit(backend, &slot->call, request,
                                     router->current->config->pools[destination->pool].timeout);
}

/* Sends a request with one key to the key's server. */
static enum step forward(struct client *client, const struct request *request, bool ends_get,
                         const char *verdict)
{
    struct router *router = &client->worker->router;
    bool is_fetch = request->verb->fetches_value;
    if (!reply_queue_admits(&client->replies, is_fetch))
        return STEP_HELD;
    struct destination destination;
    enum router_answer answer =
        router_find(router, client->listener, request->key, &client->resume, &destination);
    if (answer == ROUTER_WAIT)
        return STEP_HELD;
    struct backend *backend = NULL;
    if (answer == ROUTER_FOUND) {
        backend = router_backend(router, destination.home);
        /* Any request for a key that is being handed over may have to fetch it. */
        if (destination.readable_count > 0 && !reply_queue_admits(&client->replies, true))
            return STEP_HELD;
        is_fetch |= destination.readable_count > 0;
    }
    if (request->value.size > VALUE_SMALL && backend &&
        backend_holds_back(backend, &client->resume))
        return STEP_HELD;

    struct slot *slot = reply_queue_reserve(&client->replies, request, is_fetch);
    if (!slot)
        return STEP_ENDED;
    slot->ends_get = ends_get;
    slot->verdict = verdict;
    if (answer != ROUTER_FOUND || !submit(client, slot, request, &destination, backend))
        slot->call.finish(&slot->call, NULL);
    return STEP_DONE;
}

static enum step say(struct client *client, const struct request *request, const char *text)
{
    if (request->noreply)
        return STEP_DONE;
    if (!reply_queue_admits(&client->replies, false))
        return STEP_HELD;
    reply_queue_say(&client->replies, slice_of(text));
    return STEP_DONE;
}

/* memcached drops the old value when a set is too large, lest it be taken for the new one. */
static enum step refuse_value(struct client *client, struct request *request, const char *error)
{
    enum verb_id id = request->verb->id;
    if (id != VERB_SET && id != VERB_MS)
        return say(client, request, error);
    request->verb = &verbs[id == VERB_SET ? VERB_DELETE : VERB_MD];
    request->flag_count = 0;
    return forward(client, request, false, request->noreply ? NULL : error);
}

static enum step flush_all(struct client *client, const struct request *request)
{
    struct router *router = &client->worker->router;
    if (!router->current->config->allow_flush)
        return say(client, request, "CLIENT_ERROR flush_all not allowed\r\n");
    if (client->replies.first || !reply_queue_admits(&client->replies, false) ||
        !router_is_settled(router, &client->resume))
        return STEP_HELD;
    struct slot *slot = reply_queue_reserve(&client->replies, request, false);
    if (!slot)
        return STEP_ENDED;
    client->dispatch.is_flushing = true;
    flush_start(router, client->listener, request, slot);
    return STEP_DONE;
}

/* It waits for the client's earlier requests, so as to count them. */
static enum step stats(struct client *client, const struct request *request)
{
    char text[STATS_SIZE_MAX];
    if (client->replies.first)
        return STEP_HELD;
    stats_write(text, client->worker->crew);
    return say(client, request, text);
}

static enum step run(struct client *client, const struct request *request)
{
    switch (request->verb->id) {
    case VERB_MN:
        return say(client, request, "MN\r\n");
    case VERB_VERBOSITY:
        return say(client, request, "OK\r\n");
    case VERB_VERSION:
        return say(client, request, "VERSION " STATS_VERSION " mcring/" MCRING_VERSION "\r\n");
    case VERB_STATS:
        return stats(client, request);
    case VERB_FLUSH_ALL:
        return flush_all(client, request);
    case VERB_QUIT:
        return STEP_ENDED;
    default:
        return forward(client, request, false, NULL);
    }
}

static enum step next_key(struct client *client, struct slice *input)
{
    struct dispatch *dispatch = &client->dispatch;
    struct slice rest = {input->data, dispatch->keys_size};
    struct request request;
    request_init(&request, dispatch->get, slice_next_word(&rest));
    request.exptime = dispatch->exptime;
    enum step step = forward(client, &request, rest.size == 0, NULL);
    if (step == STEP_DONE) {
        *input = slice_after(*input, dispatch->keys_size - rest.size);
        dispatch->keys_size = rest.size;
    }
    return step;
}

static void start_get(struct dispatch *dispatch, const struct request *request, size_t size,
                      struct slice *input)
{
    size_t before_keys = (size_t)(request->key.data - input->data);
    dispatch->get = request->verb;
    dispatch->exptime = request->exptime;
    dispatch->keys_size = request->key.size;
    dispatch->skip = size - before_keys - request->key.size;
    *input = slice_after(*input, before_keys);
}

static enum step next_request(struct client *client, struct slice *input)
{
    struct dispatch *dispatch = &client->dispatch;
    uint64_t offset = client->stream.received - input->size;
    if (offset >= dispatch->stop_at)
        return STEP_ENDED;
    if (input->size == 0)
        return STEP_NEEDS_INPUT;
    if (dispatch->is_flushing && client->replies.first)
        return STEP_HELD;
    dispatch->is_flushing = false;
    if (offset == 0 && input->data[0] == BINARY_MAGIC) {
        client_complain(client, REFUSAL_WRONG_PROTOCOL,
                        "it speaks the binary protocol; set it to use the text one");
        return STEP_ENDED;
    }

    const struct config_limits *configured = &client->worker->router.current->config->limits;
    struct request_limits limits = {.value = configured->value, .line = configured->line};
    struct request request;
    struct parse parse = request_parse(&request, *input, dispatch->searched, &limits);
    dispatch->searched = 0;
    enum step step = STEP_ENDED;
    switch (parse.status) {
    case PARSE_INCOMPLETE:
        dispatch->wanted = parse.size;
        dispatch->searched = parse.size == 0 ? input->size : 0;
        return STEP_NEEDS_INPUT;
    case PARSE_READY:
        if (request.verb->syntax == SYNTAX_KEYS) {
            dispatch->get_started = loop_now(client->stream.loop);
            start_get(dispatch, &request, parse.size, input);
            return STEP_DONE;
        }
        step = run(client, &request);
        break;
    case PARSE_REFUSED:
        step = say(client, &request, parse.error);
        break;
    case PARSE_TOO_LARGE:
        step = refuse_value(client, &request, parse.error);
        break;
    case PARSE_FATAL:
        client_complain(client, parse.error ? REFUSAL_LINE_TOO_LONG : REFUSAL_WRONG_PROTOCOL,
                        parse.error ? "its line is too long" : "it speaks HTTP");
        if (parse.error)
            reply_queue_say(&client->replies, slice_of(parse.error));
        break;
    }
    if (step != STEP_DONE)
        return step;
    if (parse.status != PARSE_READY)
        counter_add(&client->worker->counters
                         .refusals[parse.status == PARSE_REFUSED ? REFUSAL_MALFORMED
                                                                 : REFUSAL_VALUE_TOO_LARGE],
                    1);
    dispatch->skip = parse.size;
    return step;
}

static enum step next_step(struct client *client, struct slice *input)
{
    struct dispatch *dispatch = &client->dispatch;
    if (dispatch->keys_size > 0)
        return next_key(client, input);
    size_t skipped = dispatch->skip < input->size ? dispatch->skip : input->size;
    dispatch->skip -= skipped;
    *input = slice_after(*input, skipped);
    return next_request(client, input);
}

enum dispatch_result dispatch_input(struct client *client, struct slice *input)
{
    client->dispatch.wanted = 0;
    for (unsigned steps = 0; steps < STEPS_MAX; steps++) {
        enum step step = client->stream.error != 0 ? STEP_ENDED : next_step(client, input);
        if (step == STEP_NEEDS_INPUT)
            return DISPATCH_NEEDS_INPUT;
        if (step != STEP_DONE)
            return step == STEP_HELD ? DISPATCH_HELD : DISPATCH_ENDED;
    }
    stream_wake(&client->stream);
    return DISPATCH_HELD;
}
