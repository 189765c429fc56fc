#include "proxy/dispatch_binary.h"

#include "config/config.h"
#include "protocol/binary_parse.h"
#include "protocol/binary_write.h"
#include "protocol/words.h"
#include "proxy/client.h"
#include "proxy/stats.h"
#include "proxy/worker.h"
#include "route/routing.h"

static enum step say(struct client *client, const char *start, const char *end)
{
    if (!reply_queue_admits(&client->replies, false))
        return STEP_HELD;
    reply_queue_say(&client->replies, slice_between(start, end));
    return STEP_DONE;
}

static enum step say_text(struct client *client, const struct request *request, struct slice text)
{
    char room[BINARY_WRITE_MAX];
    return say(client, room, binary_write_text(room, request->echo, SLICE(""), text));
}

static enum step say_error(struct client *client, const struct request *request,
                           enum binary_status status)
{
    char room[BINARY_WRITE_MAX];
    return say(client, room, binary_write_error(room, request->echo, status));
}

/* The proxy has nothing to list in these groups, but clients ask for them unbidden. */
static enum step stat_group(struct client *client, const struct request *request)
{
    static const char *const groups[] = {"items", "settings", "sizes", "slabs"};
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        if (slice_equal(request->key, slice_of(groups[i])))
            return say_text(client, request, SLICE(""));
    }
    return say_error(client, request, BINARY_NOT_FOUND);
}

/* It waits for the client's earlier requests, so as to count them. */
static enum step stats(struct client *client, const struct request *request)
{
    char text[STATS_SIZE_MAX];
    char room[BINARY_STATS_SIZE((size_t)STATS_SIZE_MAX)];
    if (client->replies.first)
        return STEP_HELD;
    stats_write(text, client->worker->crew);
    return say(client, room, binary_write_stats(room, request->echo, slice_of(text)));
}

static enum step run(struct client *client, const struct request *request)
{
    switch (request->verb->id) {
        VERBS_WITH_KEYS(VERB_CASE)
    case VERB_VERBOSITY: /* it has no opcode */
    case VERB_COUNT:
        break;
    case VERB_MN:
        return say_text(client, request, SLICE(""));
    case VERB_VERSION:
        return say_text(client, request, SLICE(STATS_VERSION));
    case VERB_STATS:
        return request->key.size > 0 ? stat_group(client, request) : stats(client, request);
    case VERB_FLUSH_ALL:
        if (!client->worker->router.current->config->allow_flush)
            return say_error(client, request, BINARY_FORBIDDEN);
        return forward_flush(client, request);
    case VERB_QUIT:
        return say_text(client, request, SLICE("")) == STEP_HELD ? STEP_HELD : STEP_ENDED;
    }
    return forward_key(client, request, false, NULL);
}

/* memcached drops the old value when a set is too large, lest it be taken for the new one. */
static enum step refuse(struct client *client, const struct request *request,
                        enum binary_status status)
{
    bool is_too_large = status == BINARY_TOO_LARGE;
    enum step step = is_too_large && binary_commands[request->echo.opcode].verb == VERB_SET
                         ? forward_key(client, request, false, ERROR_TOO_LARGE)
                         : say_error(client, request, status);
    enum refusal refusal = is_too_large ? REFUSAL_VALUE_TOO_LARGE : REFUSAL_MALFORMED;
    counter_add(&client->worker->counters.refusals[refusal], step == STEP_DONE);
    return step;
}

static enum step hang_up(struct client *client, const struct request *request,
                         enum binary_status status)
{
    if (status != BINARY_OK && say_error(client, request, status) == STEP_HELD)
        return STEP_HELD;
    client_complain(client, REFUSAL_MALFORMED,
                    status == BINARY_OK ? "it began in the binary protocol, and sent something else"
                                        : "the lengths in its binary frame do not fit the command");
    return STEP_ENDED;
}

enum step dispatch_binary(struct client *client, struct slice input)
{
    struct dispatch *dispatch = &client->dispatch;
    struct request request;
    struct binary_parse parse =
        binary_parse(&request, input, client->worker->router.current->config->limits.value);
    if (parse.status == PARSE_FATAL)
        return hang_up(client, &request, parse.error);
    if (parse.status == PARSE_INCOMPLETE) {
        dispatch->wanted = parse.size;
        dispatch->is_in_multi_get = false;
        return STEP_NEEDS_INPUT;
    }
    if (!dispatch->is_in_multi_get)
        dispatch->get_started = loop_now(client->stream.loop);
    enum step step =
        parse.status == PARSE_READY ? run(client, &request) : refuse(client, &request, parse.error);
    if (step == STEP_DONE) {
        dispatch->skip = parse.size;
        dispatch->is_in_multi_get = binary_is_quiet_read(request.echo) && input.size > parse.size;
    }
    return step;
}
