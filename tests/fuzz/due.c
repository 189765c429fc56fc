/* The proxy's parsers, which have targets of their own, say where each request ends. */
#include "due.h"

#include "model.h"
#include "protocol/binary_parse.h"
#include "protocol/request_parse.h"
#include "wire.h"

struct audit {
    struct slice received; /* what is not yet accounted for */
    size_t value_limit;
    struct tally *asked;
    struct bytes answer; /* to the latest request that was forwarded */
};

static enum model_outcome forward(struct audit *audit, const struct request *request)
{
    struct bytes printed = {0};
    struct model_request seen;
    wire_print(&printed, request, 0, 0);
    CHECK(model_read(&seen, bytes_all(&printed)));
    for (int i = request->verb->id == VERB_FLUSH_ALL ? DUE_SERVERS : 1; i > 0; i--)
        tally_add(audit->asked, &seen);
    audit->answer.size = 0;
    enum model_outcome outcome = model_answer(&seen, DUE_CAS + DUE_CAS_OFFSET, &audit->answer);
    bytes_fini(&printed);
    return outcome;
}

/* Text */

static void expect(struct audit *audit, struct slice reply)
{
    CHECK(slice_starts_with(audit->received, reply));
    audit->received = slice_after(audit->received, reply.size);
}

static void expect_line(struct audit *audit, struct slice start)
{
    expect(audit, start);
    const char *feed = memchr(audit->received.data, '\n', audit->received.size);
    CHECK(feed);
    expect(audit, slice_between(audit->received.data, feed + 1));
}

static void expect_values(struct audit *audit, struct request *request)
{
    const struct slice end = SLICE("END\r\n");
    for (struct slice keys = request->key; keys.size > 0;) {
        request->key = slice_next_word(&keys);
        forward(audit, request);
        expect(audit, (struct slice){audit->answer.data, audit->answer.size - end.size});
    }
    expect(audit, end);
}

static void expect_reply(struct audit *audit, struct request *request)
{
    enum verb_id id = request->verb->id;
    if (request->verb->syntax == SYNTAX_KEYS) {
        expect_values(audit, request);
    } else if (wire_is_forwarded(request)) {
        bool is_usual = forward(audit, request) == (id == VERB_MG ? MODEL_MISS : MODEL_HIT);
        if (!request->noreply && !(request->quiet && is_usual))
            expect(audit, bytes_all(&audit->answer));
    } else if (id == VERB_STATS) {
        if (request->key.size == 0)
            expect_line(audit, SLICE("STAT pid "));
        while (slice_starts_with(audit->received, SLICE("STAT ")))
            expect_line(audit, SLICE("STAT "));
        expect(audit, SLICE("END\r\n"));
    } else if (id == VERB_CONFIG) {
        /* The client is on a unix socket, so there is no address to give it. */
        expect_line(audit, SLICE("SERVER_ERROR "));
    } else if (id == VERB_VERSION) {
        expect_line(audit, SLICE("VERSION "));
    } else if (!request->noreply) {
        expect(audit, id == VERB_MN ? SLICE("MN\r\n") : SLICE("OK\r\n"));
    }
}

/* This and its binary twin return the size of the first request, or 0 if none follows it. */
static size_t audit_text(struct audit *audit, struct slice sent)
{
    struct request request;
    struct request_limits limits = {.value = audit->value_limit, .line = DUE_LINE_LIMIT};
    struct parse parse = request_parse(&request, sent, 0, &limits);
    if (parse.error && !request.noreply)
        expect(audit, slice_of(parse.error));
    if (parse.status == PARSE_INCOMPLETE || parse.status == PARSE_FATAL)
        return 0;
    if (parse.status == PARSE_REFUSED)
        return parse.size;
    enum verb_id id = request.verb->id;
    if (id == VERB_QUIT)
        return 0;
    if (parse.status == PARSE_READY) {
        expect_reply(audit, &request);
    } else if (id == VERB_SET || id == VERB_MS) {
        request.verb = &verbs[id == VERB_SET ? VERB_DELETE : VERB_MD];
        request.flag_count = 0;
        forward(audit, &request);
    }
    return parse.size;
}

/* Binary */

static void expect_response(struct audit *audit, const struct request *request)
{
    const struct binary_command *command = &binary_commands[request->echo.opcode];
    bool is_read = binary_is_read(command);
    bool is_hit = !wire_is_forwarded(request) || forward(audit, request) == MODEL_HIT;
    if (command->is_quiet && is_hit != is_read)
        return;
    struct wire_response response = wire_take_response(&audit->received, request->echo);
    if (request->verb->id == VERB_STATS) {
        while (response.key.size > 0)
            response = wire_take_response(&audit->received, request->echo);
        return;
    }
    CHECK((response.status == BINARY_OK) == is_hit);
    CHECK(slice_equal(response.key, command->shows_key ? request->key : SLICE("")));
    /* The model makes a value from its key as sent, which may be in base64. */
    if (is_read && is_hit && !request->base64) {
        audit->answer.size = 0;
        model_add_value(&audit->answer, request->key);
        CHECK(slice_equal(response.value, bytes_all(&audit->answer)));
    }
}

static size_t audit_binary(struct audit *audit, struct slice sent)
{
    struct request request;
    struct binary_parse parse = binary_parse(&request, sent, audit->value_limit);
    if (parse.error != BINARY_OK)
        CHECK(wire_take_response(&audit->received, request.echo).status == parse.error);
    if (parse.status == PARSE_INCOMPLETE || parse.status == PARSE_FATAL)
        return 0;
    enum verb_id id = binary_commands[request.echo.opcode].verb;
    if (parse.status == PARSE_READY)
        expect_response(audit, &request);
    else if (parse.status == PARSE_TOO_LARGE && id == VERB_SET)
        forward(audit, &request);
    return id == VERB_QUIT ? 0 : parse.size;
}

void due_check(struct slice sent, struct slice received, size_t value_limit, struct tally *asked)
{
    struct audit audit = {.received = received, .value_limit = value_limit, .asked = asked};
    bool is_binary = slice_starts_with(sent, SLICE("\x80"));
    bool is_tls = slice_starts_with(sent, SLICE("\x16\x03"));
    while (!is_tls) {
        size_t size = (is_binary ? audit_binary : audit_text)(&audit, sent);
        if (size == 0 || size >= sent.size)
            break;
        sent = slice_after(sent, size);
    }
    CHECK(audit.received.size == 0);
    bytes_fini(&audit.answer);
}
