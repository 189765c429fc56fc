#include "client/dispatch_login.h"

#include <endian.h>

#include "base/log.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/binary_parse.h"
#include "protocol/binary_write.h"

#define LINE_MAX_SIZE 2048
/* Of the input that is kept while a login is delayed. */
#define HELD_MAX (16U << 10)
#define MECHANISM "PLAIN"

static enum step hang_up(struct session *session, const char *reason)
{
    session_complain(session, REFUSAL_NO_LOGIN, reason);
    return STEP_ENDED;
}

static enum step answer(struct session *session, struct slice reply, size_t size)
{
    if (reply.size > 0)
        reply_queue_say(&session->replies, reply);
    session->skip = size;
    return login_tolerates_request(&session->login)
               ? STEP_DONE
               : hang_up(session, "it has sent too many requests without a login");
}

static enum step await(struct session *session, size_t size)
{
    session->wanted = size;
    return STEP_NEEDS_INPUT;
}

static enum step delay(struct session *session, struct slice input)
{
    return input.size <= HELD_MAX ? STEP_HELD
                                  : hang_up(session, "it sent too much while its login waited");
}

static void note_missing(struct session *session)
{
    char peer[SOCKET_ADDRESS_TEXT_SIZE];
    counter_add(&session->host->counters.refusals[REFUSAL_NO_LOGIN], 1);
    LOG_LIMITED(LOG_WARNING, "client %s sent a request without logging in",
                socket_peer(session->replies.stream->socket, peer));
}

static enum login_result try(struct session *session, struct credentials credentials)
{
    return login_try(&session->login, session->host, session->replies.stream, credentials);
}

static enum step take_text(struct session *session, struct slice input)
{
    static const struct request_limits limits = {LOGIN_MESSAGE_MAX, LINE_MAX_SIZE};
    struct request request;
    struct parse parse = request_parse(&request, input, 0, &limits);
    if (parse.status == PARSE_INCOMPLETE)
        return await(session, parse.size);
    struct slice reply = SLICE(LOGIN_ERROR_MISSING "\r\n");
    if (parse.status == PARSE_FATAL) {
        if (parse.error)
            reply_queue_say(&session->replies, reply);
        return hang_up(session,
                       parse.error ? "it sent a long line without logging in" : "it speaks HTTP");
    }
    if (parse.status == PARSE_READY && request.verb->id == VERB_QUIT)
        return STEP_ENDED;
    if (parse.status == PARSE_READY && request.verb->id == VERB_SET) {
        enum login_result result = try(session, login_read_text(request.value));
        if (result == LOGIN_DELAYED)
            return delay(session, input);
        reply = result == LOGIN_PASSED ? SLICE("STORED\r\n") : SLICE(LOGIN_ERROR_WRONG "\r\n");
    } else {
        note_missing(session);
    }
    return answer(session, request.noreply ? SLICE("") : reply, parse.size);
}

/* `text` is NULL for a refusal. */
static enum step answer_frame(struct session *session, struct binary_echo echo, const char *text,
                              size_t size)
{
    char room[BINARY_WRITE_MAX];
    char *end = text ? binary_write_text(room, echo, SLICE(""), slice_of(text))
                     : binary_write_error(room, echo, BINARY_FORBIDDEN);
    return answer(session, slice_between(room, end), size);
}

/* The frame has its shape: a mechanism for a key, and no extras. */
static enum step take_sasl(struct session *session, struct binary_echo echo, struct slice input,
                           size_t size)
{
    struct binary_header header;
    memcpy(&header, input.data, sizeof header);
    struct slice mechanism = {input.data + sizeof header, be16toh(header.key_size)};
    size_t before_message = sizeof header + mechanism.size;
    bool fits = size - before_message <= LOGIN_MESSAGE_MAX;
    if (fits && input.size < size)
        return await(session, size);
    struct slice message = fits && slice_equal(mechanism, SLICE(MECHANISM))
                               ? slice_between(input.data + before_message, input.data + size)
                               : SLICE("");
    enum login_result result = try(session, login_read_plain(message));
    if (result == LOGIN_DELAYED)
        return delay(session, input);
    return answer_frame(session, echo, result == LOGIN_PASSED ? "Authenticated" : NULL, size);
}

static enum step take_frame(struct session *session, struct slice input)
{
    struct request request;
    struct binary_parse parse = binary_parse(&request, input, LOGIN_MESSAGE_MAX);
    if (parse.status == PARSE_INCOMPLETE)
        return await(session, parse.size);
    if (parse.status == PARSE_FATAL)
        return hang_up(session, "it sent a malformed frame without logging in");
    enum binary_family family = binary_commands[request.echo.opcode].family;
    if (family == FAMILY_SASL_STEP)
        return take_sasl(session, request.echo, input, parse.size);
    if (family == FAMILY_SASL_LIST)
        return answer_frame(session, request.echo, MECHANISM, parse.size);
    /* Clients ask for the version first, which memcached allows too. */
    if (parse.status == PARSE_READY && request.verb->id == VERB_VERSION)
        return answer_frame(session, request.echo, STATS_VERSION, parse.size);
    if (parse.status == PARSE_READY && request.verb->id == VERB_QUIT) {
        answer_frame(session, request.echo, "", parse.size);
        return STEP_ENDED;
    }
    note_missing(session);
    return answer_frame(session, request.echo, NULL, parse.size);
}

enum step dispatch_login(struct session *session, struct slice input, bool is_binary)
{
    if (!reply_queue_admits(&session->replies))
        return STEP_HELD;
    return is_binary ? take_frame(session, input) : take_text(session, input);
}
