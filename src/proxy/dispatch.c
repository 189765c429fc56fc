#include "proxy/dispatch.h"

#include "config/config.h"
#include "protocol/request_parse.h"
#include "proxy/client.h"
#include "proxy/dispatch_binary.h"
#include "proxy/forward.h"
#include "proxy/stats.h"
#include "proxy/worker.h"
#include "route/routing.h"

#define TLS_HELLO "\x16\x03"
/* After this many steps, other clients get their turn. */
#define STEPS_MAX 1024
#define KEYS_PER_STEP 16

void dispatch_init(struct dispatch *dispatch)
{
    *dispatch = (struct dispatch){.stop_at = UINT64_MAX};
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
    return forward_key(client, request, false, request->noreply ? NULL : error);
}

static enum step flush_all(struct client *client, const struct request *request)
{
    if (!client->worker->router.current->config->allow_flush)
        return say(client, request, "CLIENT_ERROR flush_all not allowed\r\n");
    return forward_flush(client, request);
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
        VERBS_WITH_KEYS(VERB_CASE)
    case VERB_COUNT:
        break;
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
    }
    return forward_key(client, request, false, NULL);
}

/* Forwards a get's keys until one has to wait. */
static enum step next_keys(struct client *client, struct slice *input)
{
    struct dispatch *dispatch = &client->dispatch;
    struct slice rest = {input->data, dispatch->keys_size};
    struct request request;
    request_init(&request, dispatch->get, slice_next_word(&rest));
    request.exptime = dispatch->exptime;
    for (unsigned keys = 0; keys < KEYS_PER_STEP && dispatch->keys_size > 0; keys++) {
        size_t left = rest.size;
        struct slice following = slice_next_word(&rest);
        if (left > 0)
            forward_expect(client, following);
        enum step step = forward_key(client, &request, left == 0, NULL);
        if (step != STEP_DONE)
            return step;
        *input = slice_after(*input, dispatch->keys_size - left);
        dispatch->keys_size = left;
        request.key = following;
    }
    return STEP_DONE;
}

static void start_get(struct dispatch *dispatch, const struct request *request, size_t size,
                      struct slice *input)
{
    size_t before_keys = (size_t)(request->key.data - input->data);
    dispatch->get = request->verb;
    dispatch->is_get_refused = false;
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
    if (offset == 0 && slice_starts_with(*input, SLICE(TLS_HELLO))) {
        client_complain(client, REFUSAL_WRONG_PROTOCOL, "it speaks TLS; add `tls` to the listener");
        return STEP_ENDED;
    }
    if (offset == 0)
        dispatch->is_binary = (uint8_t)input->data[0] == BINARY_REQUEST_MAGIC;
    if (dispatch->is_binary)
        return dispatch_binary(client, *input);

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
        return next_keys(client, input);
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
