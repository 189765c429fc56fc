#include "protocol/binary_write.h"

#include <endian.h>

#include "protocol/dialect.h"
#include "protocol/reply.h"

#define NOTHING SLICE("")

static const struct slice messages[] = {
    [BINARY_NOT_FOUND] = SLICE_INIT("Not found"),
    [BINARY_EXISTS] = SLICE_INIT("Data exists for key."),
    [BINARY_TOO_LARGE] = SLICE_INIT("Too large."),
    [BINARY_INVALID] = SLICE_INIT("Invalid arguments"),
    [BINARY_NOT_STORED] = SLICE_INIT("Not stored."),
    [BINARY_NOT_A_NUMBER] = SLICE_INIT("Non-numeric server-side value for incr or decr"),
    [BINARY_FORBIDDEN] = SLICE_INIT("Auth failure."),
    [BINARY_UNKNOWN] = SLICE_INIT("Unknown command"),
    [BINARY_NO_MEMORY] = SLICE_INIT("Out of memory allocating item"),
    [BINARY_NOT_SUPPORTED] = SLICE_INIT("The key's server does not support this command"),
};

static const struct known_error {
    struct slice start;
    enum binary_status status;
} known_errors[] = {
    {SLICE_INIT("SERVER_ERROR object too large"), BINARY_TOO_LARGE},
    {SLICE_INIT("SERVER_ERROR out of memory"), BINARY_NO_MEMORY},
    {SLICE_INIT("SERVER_ERROR Out of memory"), BINARY_NO_MEMORY},
    {SLICE_INIT("CLIENT_ERROR cannot increment or decrement"), BINARY_NOT_A_NUMBER},
    {SLICE_INIT("ERROR"), BINARY_UNKNOWN},
};

struct response {
    enum binary_status status;
    uint64_t cas;
    struct slice extras;
    struct slice key;
    struct slice text;
    size_t value_size; /* of what the caller sends in place of `text` */
};

static inline char *put_response(char *to, struct binary_echo echo, struct response response)
{
    size_t size = response.extras.size + response.key.size + response.text.size;
    struct binary_header header = {
        .magic = BINARY_RESPONSE_MAGIC,
        .opcode = echo.opcode,
        .key_size = htobe16((uint16_t)response.key.size),
        .extras_size = (uint8_t)response.extras.size,
        .status = htobe16(response.status),
        .body_size = htobe32((uint32_t)(size + response.value_size)),
        .opaque = echo.opaque,
        .cas = htobe64(response.cas),
    };
    memcpy(to, &header, sizeof header);
    to = put_slice(to + sizeof header, response.extras);
    return put_slice(put_slice(to, response.key), response.text);
}

char *binary_write_text(char *to, struct binary_echo echo, struct slice key, struct slice text)
{
    if (binary_commands[echo.opcode].is_quiet)
        return to;
    return put_response(to, echo, (struct response){.key = key, .text = text});
}

char *binary_write_error(char *to, struct binary_echo echo, enum binary_status status)
{
    return put_response(to, echo, (struct response){.status = status, .text = messages[status]});
}

static char *put_error_line(char *to, struct binary_echo echo, struct slice line)
{
    for (size_t i = 0; i < COUNT_OF(known_errors); i++) {
        if (slice_starts_with(line, known_errors[i].start))
            return binary_write_error(to, echo, known_errors[i].status);
    }
    slice_next_word(&line);
    line = slice_trim(line);
    if (line.size > KEY_SIZE_MAX)
        line.size = KEY_SIZE_MAX;
    return put_response(to, echo,
                        (struct response){.status = BINARY_TEMPORARY_FAILURE, .text = line});
}

static char *put_miss(char *to, struct binary_echo echo, struct slice key)
{
    if (binary_is_quiet_read(echo))
        return to;
    if (!binary_commands[echo.opcode].shows_key)
        return binary_write_error(to, echo, BINARY_NOT_FOUND);
    return put_response(to, echo, (struct response){.status = BINARY_NOT_FOUND, .key = key});
}

static char *put_item(char *to, struct binary_echo echo, struct slice key,
                      const struct reply *reply)
{
    uint32_t flags = htobe32(reply_client_flags(reply));
    return put_response(to, echo,
                        (struct response){
                            .cas = reply_cas(reply),
                            .extras = {(const char *)&flags, sizeof flags},
                            .key = binary_commands[echo.opcode].shows_key ? key : NOTHING,
                            .value_size = reply->value_size,
                        });
}

static char *put_written(char *to, struct binary_echo echo, const struct reply *reply)
{
    const struct binary_command *command = &binary_commands[echo.opcode];
    if (command->is_quiet)
        return to;
    struct response response = {.cas = reply_cas(reply)};
    uint64_t number = 0;
    if (command->family == FAMILY_COUNT) {
        struct slice digits =
            reply->kind == REPLY_VA ? reply_value(reply) : slice_trim(reply->bytes);
        if (!slice_to_number(digits, UINT64_MAX, &number))
            return binary_write_error(to, echo, BINARY_NOT_A_NUMBER);
        number = htobe64(number);
        response.text = (struct slice){(const char *)&number, sizeof number};
    }
    return put_response(to, echo, response);
}

static enum binary_status why_not_stored(const struct binary_command *command)
{
    if (command->verb == VERB_ADD)
        return BINARY_EXISTS;
    return command->verb == VERB_REPLACE ? BINARY_NOT_FOUND : BINARY_NOT_STORED;
}

char *binary_write_reply(char *to, struct binary_echo echo, struct slice key,
                         const struct reply *reply, struct slice *value)
{
    const struct binary_command *command = &binary_commands[echo.opcode];
    *value = NOTHING;
    if (slice_equal(reply->bytes, SLICE(ERROR_UNSUPPORTED)))
        return binary_write_error(to, echo, BINARY_NOT_SUPPORTED);
    if (binary_is_read(command)) {
        if (reply->kind != REPLY_VALUE && reply->kind != REPLY_VA)
            return put_miss(to, echo, key);
        *value = reply_value(reply);
        return put_item(to, echo, key, reply);
    }
    switch (reply->kind) {
    case REPLY_HD:
    case REPLY_TOUCHED:
        if (command->family == FAMILY_TOUCH)
            return put_item(to, echo, key, reply);
        return put_written(to, echo, reply);
    case REPLY_VA:
    case REPLY_NUMBER:
    case REPLY_STORED:
    case REPLY_DELETED:
    case REPLY_OK:
        return put_written(to, echo, reply);
    case REPLY_EN:
    case REPLY_NF:
    case REPLY_NOT_FOUND:
        return binary_write_error(to, echo, BINARY_NOT_FOUND);
    case REPLY_EX:
    case REPLY_EXISTS:
        return binary_write_error(to, echo, BINARY_EXISTS);
    case REPLY_NS:
    case REPLY_NOT_STORED:
        return binary_write_error(to, echo, why_not_stored(command));
    default:
        return put_error_line(to, echo, reply->bytes);
    }
}

char *binary_write_stats(char *to, struct binary_echo echo, struct slice lines)
{
    while (slice_starts_with(lines, SLICE("STAT "))) {
        const char *feed = memchr(lines.data, '\n', lines.size);
        struct slice line = slice_between(lines.data + strlen("STAT "), feed);
        lines = slice_between(feed + 1, lines.data + lines.size);
        struct slice name = slice_next_word(&line);
        to = binary_write_text(to, echo, name, slice_trim(line));
    }
    return binary_write_text(to, echo, NOTHING, NOTHING);
}
