#include "client/dispatch_binary.h"

#include "base/log.h"
#include "client/dispatch_login.h"
#include "config/config.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/binary_parse.h"
#include "protocol/binary_write.h"
#include "protocol/words.h"

static enum step say(struct session *session, const char *start, const char *end)
{
    if (!reply_queue_admits(&session->replies))
        return STEP_HELD;
    reply_queue_say(&session->replies, slice_between(start, end));
    return STEP_DONE;
}

static enum step say_text(struct session *session, const struct request *request, struct slice text)
{
    char room[BINARY_WRITE_MAX];
    return say(session, room, binary_write_text(room, request->echo, SLICE(""), text));
}

static enum step say_error(struct session *session, const struct request *request,
                           enum binary_status status)
{
    char room[BINARY_WRITE_MAX];
    return say(session, room, binary_write_error(room, request->echo, status));
}

/* It waits for the client's earlier requests, so as to count them. */
static enum step stats(struct session *session, const struct request *request)
{
    char text[STATS_SIZE_MAX];
    char room[BINARY_STATS_SIZE((size_t)STATS_SIZE_MAX)];
    if (!word_is_stats_group(request->key))
        return say_error(session, request, BINARY_NOT_FOUND);
    if (!session_stats(session, request->key, text))
        return STEP_HELD;
    return say(session, room, binary_write_stats(room, request->echo, slice_of(text)));
}

static enum step run(struct session *session, struct request *request)
{
    switch (request->verb->id) {
        VERBS_WITH_KEYS(VERB_CASE)
    case VERB_VERBOSITY: /* these two have no opcode */
    case VERB_CONFIG:
    case VERB_COUNT:
        break;
    case VERB_MN:
        return say_text(session, request, SLICE(""));
    case VERB_VERSION:
        return say_text(session, request, SLICE(STATS_VERSION));
    case VERB_STATS:
        return stats(session, request);
    case VERB_FLUSH_ALL:
        if (!session_config(session)->allow_flush)
            return say_error(session, request, BINARY_FORBIDDEN);
        return session_flush(session, request);
    case VERB_QUIT:
        return say_text(session, request, SLICE("")) == STEP_HELD ? STEP_HELD : STEP_ENDED;
    }
    return session_send(session, request, false, NULL);
}

/* memcached drops the old value when a set is too large, lest it be taken for the new one. */
static enum step refuse(struct session *session, struct request *request, enum binary_status status)
{
    bool is_too_large = status == BINARY_TOO_LARGE;
    enum step step = is_too_large && binary_commands[request->echo.opcode].verb == VERB_SET
                         ? session_send(session, request, false, ERROR_TOO_LARGE)
                         : say_error(session, request, status);
    enum refusal refusal = is_too_large ? REFUSAL_VALUE_TOO_LARGE : REFUSAL_MALFORMED;
    counter_add(&session->host->counters.refusals[refusal], step == STEP_DONE);
    return step;
}

static enum step hang_up(struct session *session, const struct request *request,
                         enum binary_status status)
{
    if (status != BINARY_OK && say_error(session, request, status) == STEP_HELD)
        return STEP_HELD;
    session_complain(session, REFUSAL_MALFORMED,
                     status == BINARY_OK
                         ? "it began in the binary protocol, and sent something else"
                         : "the lengths in its binary frame do not fit the command");
    return STEP_ENDED;
}

/* Some clients go on as if it had passed, so the operator has to hear of it. */
static void note_idle_login(const struct session *session)
{
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    LOG_LIMITED(LOG_WARNING, "client %s tried to log in, but no password is checked: %s",
                socket_peer(session->replies.stream->socket, peer),
                session->login.is_checked ? "its listener has a `user`" : "there are no `users`");
}

enum step dispatch_binary(struct session *session, struct slice input)
{
    struct request request;
    struct binary_parse parse =
        binary_parse(&request, input, session_config(session)->limits.value);
    if (parse.status == PARSE_FATAL)
        return hang_up(session, &request, parse.error);
    if (parse.status == PARSE_INCOMPLETE) {
        session->wanted = parse.size;
        session->is_in_multi_get = false;
        return STEP_NEEDS_INPUT;
    }
    if (parse.status == PARSE_REFUSED && binary_is_sasl(request.echo)) {
        if (session->login.is_offered)
            return dispatch_login(session, input, true);
        note_idle_login(session);
    }
    if (!session->is_in_multi_get)
        session->get_started = loop_now(session->replies.stream->loop);
    enum step step = parse.status == PARSE_READY ? run(session, &request)
                                                 : refuse(session, &request, parse.error);
    if (step == STEP_DONE) {
        session->skip = parse.size;
        session->is_in_multi_get = binary_is_quiet_read(request.echo) && input.size > parse.size;
    }
    return step;
}
