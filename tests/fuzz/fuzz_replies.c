/* A server's replies, and the binary responses that are made of them. */
#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/binary_write.h"
#include "protocol/reply.h"
#include "wire.h"

/* A part of a reply is waited for, or has the result of the whole. */
static void check_cuts(struct slice input, struct slice binary_key, const struct reply *whole,
                       enum reply_status result)
{
    size_t size = result == REPLY_READY ? whole->bytes.size : input.size;
    for (size_t cut = 0; cut <= size; cut = next_cut(cut, size)) {
        struct slice part = exact_new((struct slice){input.data, cut});
        struct reply reply;
        enum reply_status status = reply_parse(&reply, part, binary_key);
        /* What looks like the end of a line may yet turn out to be inside a raw key. */
        CHECK(cut < size || status == result || binary_key.size > 0);
        CHECK(status != REPLY_MALFORMED || result == REPLY_MALFORMED);
        CHECK(status != REPLY_READY || (result == REPLY_READY && cut == size));
        CHECK(status != REPLY_NEEDS_VALUE || reply.bytes.size > cut);
        if ((status == REPLY_READY || status == REPLY_NEEDS_VALUE) && result != REPLY_MALFORMED)
            CHECK(reply.kind == whole->kind && reply.bytes.size == whole->bytes.size &&
                  reply.line_size == whole->line_size && reply.value_size == whole->value_size);
        exact_free(part);
    }
}

static bool is_in_line(struct slice part, const struct reply *reply)
{
    return part.size == 0 || (part.data > reply->bytes.data &&
                              part.data + part.size <= reply->bytes.data + reply->line_size - 2);
}

/* The size is the fourth word of a VALUE, whose key may be empty, and the second of a VA. */
static void check_value(const struct reply *reply)
{
    const char *word = reply->bytes.data;
    for (int skipped = reply->kind == REPLY_VALUE ? 3 : 1; skipped > 0; skipped--)
        word = (const char *)rawmemchr(word, ' ') + 1;
    CHECK(strtoull(word, NULL, 10) == reply->value_size);
    CHECK(reply->bytes.size == reply->line_size + reply->value_size + 2);
}

static void check_fields(struct reply *reply, bool may_hold_raw_key)
{
    const char *line_end = reply->bytes.data + reply->line_size;
    CHECK(reply->line_size <= REPLY_LINE_MAX && memcmp(line_end - 2, "\r\n", 2) == 0);
    CHECK(may_hold_raw_key || !memchr(reply->bytes.data, '\n', reply->line_size - 1));
    CHECK(memcmp(reply->bytes.data + reply->bytes.size - 2, "\r\n", 2) == 0);
    if (reply->kind == REPLY_VALUE || reply->kind == REPLY_VA)
        check_value(reply);
    else
        CHECK(reply->kind == REPLY_STATS || reply->bytes.size == reply->line_size);
    CHECK(is_in_line(reply->key, reply) && is_in_line(reply_cas_digits(reply), reply));
    CHECK(is_in_line(reply_flag(reply, 't'), reply));
    if (reply_find_tag(reply, 12))
        CHECK(is_in_line(reply->tag, reply) && slice_equal(reply->tag, SLICE(" O12")));
    CHECK(reply_identity(reply) == 0 || reply->kind == REPLY_STATS);
}

/* Whatever a server says, a binary client gets one whole frame, or none for a quiet command. */
static void check_responses(const struct reply *reply)
{
    static const uint8_t opcodes[] = {0x00, 0x01, 0x02, 0x03, 0x05, 0x0c, 0x0d, 0x19, 0x1c};
    static const char longest_key[KEY_SIZE_MAX];
    char *room = must(malloc(BINARY_WRITE_MAX));
    struct bytes frame = {0};
    for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
        struct binary_echo echo = {.opaque = 0x01020304, .opcode = opcodes[i], .is_binary = true};
        struct slice key = {longest_key, sizeof longest_key};
        struct slice value;
        frame.size = 0;
        bytes_add(&frame, slice_between(room, binary_write_reply(room, echo, key, reply, &value)));
        bytes_add(&frame, value);
        struct slice output = bytes_all(&frame);
        if (output.size > 0 || !binary_commands[echo.opcode].is_quiet)
            wire_take_response(&output, echo);
        CHECK(output.size == 0);
    }
    bytes_fini(&frame);
    free(room);
}

static void read_all(struct slice input, struct slice binary_key)
{
    for (;;) {
        struct reply reply;
        enum reply_status status = reply_parse(&reply, input, binary_key);
        check_cuts(input, binary_key, &reply, status);
        if (status != REPLY_READY)
            return;
        CHECK(reply.bytes.data == input.data && reply.bytes.size <= input.size);
        check_fields(&reply, binary_key.size > 0);
        check_responses(&reply);
        input = slice_after(input, reply.bytes.size);
    }
}

void fuzz_replies(struct slice input)
{
    read_all(input, SLICE(""));
    read_all(input, SLICE("a\r\nb c"));
}
