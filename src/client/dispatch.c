#include "client/dispatch.h"

#include "client/advert.h"
#include "client/dispatch_binary.h"
#include "client/dispatch_login.h"
#include "config/config.h"
#include "net/stream.h"
#include "protocol/request_parse.h"
#include "protocol/request_write.h"

#define TLS_HELLO "\x16\x03"
/* After this many steps, other clients get their turn. */
#define STEPS_MAX 1024
#define KEYS_PER_STEP 16

void dispatch_init(struct dispatch *dispatch)
{
    *dispatch = (struct dispatch){.stop_at = UINT64_MAX};
}

static enum step say(struct session *session, const struct request *request, const char *text)
{
    if (request->noreply)
        return STEP_DONE;
    if (!reply_queue_admits(&session->replies))
        return STEP_HELD;
    reply_queue_say(&session->replies, slice_of(text));
    return STEP_DONE;
}

/* memcached drops the old value when a set is too large, lest it be taken for the new one. */
static enum step refuse_value(struct session *session, struct request *request, const char *error)
{
    enum verb_id id = request->verb->id;
    if (id != VERB_SET && id != VERB_MS)
        return say(session, request, error);
    request->verb = &verbs[id == VERB_SET ? VERB_DELETE : VERB_MD];
    request->flag_count = 0;
    return session_send(session, request, false, request->noreply ? NULL : error);
}

static enum step flush_all(struct session *session, const struct request *request)
{
    if (!session_config(session)->allow_flush)
        return say(session, request, "CLIENT_ERROR flush_all not allowed\r\n");
    return session_flush(session, request);
}

/* It waits for the client's earlier requests, so as to count them. */
static enum step stats(struct session *session, const struct request *request)
{
    char text[STATS_SIZE_MAX];
    if (!session_stats(session, request->key, text))
        return STEP_HELD;
    return say(session, request, text);
}

static enum step advertise(struct session *session, const struct request *request)
{
    char text[ADVERT_SIZE_MAX];
    advert_write(text, session_config(session), session->replies.stream->socket);
    return say(session, request, text);
}

static enum step run(struct session *session, struct request *request)
{
    switch (request->verb->id) {
        VERBS_WITH_KEYS(VERB_CASE)
    case VERB_COUNT:
        break;
    case VERB_MN:
        return say(session, request, "MN\r\n");
    case VERB_VERBOSITY:
        return say(session, request, "OK\r\n");
    case VERB_VERSION:
        return say(session, request, "VERSION " STATS_VERSION " mcring/" MCRING_VERSION "\r\n");
    case VERB_STATS:
        return stats(session, request);
    case VERB_FLUSH_ALL:
        return flush_all(session, request);
    case VERB_CONFIG:
        return advertise(session, request);
    case VERB_QUIT:
        return STEP_ENDED;
    }
    return session_send(session, request, false, NULL);
}

/* Forwards a get's keys until one has to wait. */
static enum step next_keys(struct dispatch *dispatch, struct session *session, struct slice *input)
{
    struct slice keys[KEYS_PER_STEP];
    struct slice rest = {input->data, dispatch->keys_size};
    const char *end = rest.data + rest.size;
    size_t count = 0;
    for (; count < KEYS_PER_STEP && rest.size > 0; count++) {
        keys[count] = slice_next_word(&rest);
        if (count > 0)
            session_expect(session, keys[count]);
    }
    struct request request;
    request_init(&request, dispatch->get, SLICE(""));
    request.exptime = dispatch->exptime;
    for (size_t i = 0; i < count && session->replies.taken_back == 0; i++) {
        request.key = keys[i];
        size_t left = (size_t)(end - keys[i].data) - keys[i].size;
        enum step step = session_send(session, &request, left == 0, NULL);
        if (step != STEP_DONE)
            return step;
        *input = slice_after(*input, dispatch->keys_size - left);
        dispatch->keys_size = left;
    }
    return STEP_DONE;
}

static void start_get(struct dispatch *dispatch, struct session *session,
                      const struct request *request, size_t size, struct slice *input)
{
    size_t before_keys = (size_t)(request->key.data - input->data);
    dispatch->get = request->verb;
    session->is_get_refused = session->is_get_denied = false;
    dispatch->exptime = request->exptime;
    dispatch->keys_size = request->key.size;
    session->skip = size - before_keys - request->key.size;
    *input = slice_after(*input, before_keys);
}

static enum step next_request(struct dispatch *dispatch, struct session *session,
                              struct slice *input)
{
    uint64_t offset = session->replies.stream->received - input->size;
    if (offset >= dispatch->stop_at)
        return STEP_ENDED;
    if (input->size == 0)
        return STEP_NEEDS_INPUT;
    if (session->is_flushing && session->replies.first)
        return STEP_HELD;
    session->is_flushing = false;
    if (offset == 0 && slice_starts_with(*input, SLICE(TLS_HELLO))) {
        session_complain(session, REFUSAL_WRONG_PROTOCOL,
                         "it speaks TLS; add `tls` to the listener");
        return STEP_ENDED;
    }
    if (offset == 0)
        dispatch->is_binary = (uint8_t)input->data[0] == BINARY_REQUEST_MAGIC;
    if (session->login.wait) {
        dispatch->searched = 0;
        return dispatch_login(session, *input, dispatch->is_binary);
    }
    if (dispatch->is_binary)
        return dispatch_binary(session, *input);

    const struct config_limits *configured = &session_config(session)->limits;
    struct request_limits limits = {.value = configured->value, .line = configured->line};
    struct request request;
    struct parse parse = request_parse(&request, *input, dispatch->searched, &limits);
    dispatch->searched = 0;
    enum step step = STEP_ENDED;
    switch (parse.status) {
    case PARSE_INCOMPLETE:
        session->wanted = parse.size;
        dispatch->searched = parse.size == 0 ? input->size : 0;
        return STEP_NEEDS_INPUT;
    case PARSE_READY:
        if (request.verb->syntax == SYNTAX_KEYS) {
            session->get_started = loop_now(session->replies.stream->loop);
            start_get(dispatch, session, &request, parse.size, input);
            return STEP_DONE;
        }
        step = run(session, &request);
        break;
    case PARSE_REFUSED:
        step = say(session, &request, parse.error);
        break;
    case PARSE_TOO_LARGE:
        step = refuse_value(session, &request, parse.error);
        break;
    case PARSE_FATAL:
        session_complain(session, parse.error ? REFUSAL_LINE_TOO_LONG : REFUSAL_WRONG_PROTOCOL,
                         parse.error ? "its line is too long" : "it speaks HTTP");
        if (parse.error)
            reply_queue_say(&session->replies, slice_of(parse.error));
        break;
    }
    if (step != STEP_DONE)
        return step;
    if (parse.status != PARSE_READY)
        counter_add(&session->host->counters
                         .refusals[parse.status == PARSE_REFUSED ? REFUSAL_MALFORMED
                                                                 : REFUSAL_VALUE_TOO_LARGE],
                    1);
    session->skip = parse.size;
    return step;
}

static void skip_input(struct session *session, struct slice *input)
{
    size_t skipped = session->skip < input->size ? session->skip : input->size;
    session->skip -= skipped;
    *input = slice_after(*input, skipped);
}

static enum step next_step(struct dispatch *dispatch, struct session *session, struct slice *input)
{
    if (session->replies.taken_back > 0)
        return STEP_HELD;
    if (dispatch->keys_size > 0)
        return next_keys(dispatch, session, input);
    skip_input(session, input);
    return next_request(dispatch, session, input);
}

struct slice dispatch_wind_back(const struct dispatch *dispatch, struct session *session,
                                struct slice *input, char *room)
{
    if (dispatch->keys_size == 0) {
        skip_input(session, input);
        return SLICE("");
    }
    struct request head;
    request_init(&head, dispatch->get, SLICE(""));
    head.exptime = dispatch->exptime;
    session->skip = 0;
    return slice_between(room, put_slice(request_write_line(room, &head, 0, 0), SLICE(" ")));
}

enum dispatch_result dispatch_input(struct dispatch *dispatch, struct session *session,
                                    struct slice *input)
{
    struct stream *stream = session->replies.stream;
    session->wanted = 0;
    for (unsigned steps = 0; steps < STEPS_MAX; steps++) {
        enum step step = stream->error != 0 ? STEP_ENDED : next_step(dispatch, session, input);
        if (step == STEP_NEEDS_INPUT)
            return DISPATCH_NEEDS_INPUT;
        if (step != STEP_DONE)
            return step == STEP_HELD ? DISPATCH_HELD : DISPATCH_ENDED;
    }
    loop_defer(stream->loop, PHASE_CLIENTS, &session->resume);
    return DISPATCH_HELD;
}
