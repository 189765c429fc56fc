/* Binary frames as text requests, at every split of the input, and replies as responses. */
#include <endian.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "protocol/binary_parse.h"
#include "protocol/binary_write.h"
#include "protocol/reply.h"
#include "protocol/request_write.h"

#define VALUE_LIMIT 8
#define OPAQUE 0x01020304
#define S SLICE_INIT
#define FLAGS_7_TTL_9 S("\0\0\0\7\0\0\0\x09")
#define BY_2_FROM_5 "\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\5"

static const struct example {
    uint8_t opcode;
    enum parse_status status;
    struct slice extras;
    struct slice key;
    struct slice value;
    uint64_t cas;
    const char *line; /* as a server gets it */
    enum binary_status error;
} examples[] = {
    {0x00, PARSE_READY, .key = S("k"), .line = "gets k"},
    {0x0d, PARSE_READY, .key = S("a b"), .line = "mg YSBi b f c v"},
    {0x1d, PARSE_READY, S("\x80\0\0\0"), S("k"), .line = "gats 2147483647 k"},
    {0x24, PARSE_READY, S("\0\0\0\3"), S("\n"), .line = "mg Cg== b f c v T3"},
    {0x1c, PARSE_READY, S("\0\0\1\0"), S("k"), .line = "mg k f c T256"},
    {0x01, PARSE_READY, FLAGS_7_TTL_9, S("k"), S("12345678"), .line = "ms k 8 c MS F7 T9"},
    {0x12, PARSE_READY, FLAGS_7_TTL_9, S("\0"), .line = "ms AA== 0 b c ME F7 T9"},
    {0x02, PARSE_READY, FLAGS_7_TTL_9, S("k"), S("v"), 6, .line = "ms k 1 c MS F7 T9 C6"},
    {0x0f, PARSE_READY, S(""), S("k"), S("v"), 6, .line = "ms k 1 c MP F0 T0 C6"},
    {0x04, PARSE_READY, .key = S("k"), .cas = UINT64_MAX, .line = "md k C18446744073709551615"},
    {0x05, PARSE_READY, S(BY_2_FROM_5 "\0\0\0\0"), S("k"), .line = "ma k c v MI D2 J5 N0"},
    {0x16, PARSE_READY, S(BY_2_FROM_5 "\xff\xff\xff\xff"), S("k"), .line = "ma k c v MD D2"},
    {0x08, PARSE_READY, .line = "flush_all"},
    {0x18, PARSE_READY, S("\0\0\0\5"), .line = "flush_all 5"},
    {0x0a, PARSE_READY, .line = "mn"},
    {0x01, PARSE_TOO_LARGE, FLAGS_7_TTL_9, S("k"), S("123456789"), 0, "delete k", BINARY_TOO_LARGE},
    {0x21, PARSE_REFUSED, S(""), S("PLAIN"), S("past the limit"), .error = BINARY_UNKNOWN},
    {0xff, PARSE_REFUSED, S("e"), S("k"), S("v"), .error = BINARY_UNKNOWN},
    {0x00, PARSE_FATAL, .error = BINARY_INVALID},
    {0x1c, PARSE_FATAL, S("\0\0\0\0"), S("k"), S("v"), .error = BINARY_INVALID},
    {0x10, PARSE_FATAL, .value = S("v"), .error = BINARY_INVALID},
};

static struct slice put_frame(char *to, const struct example *example)
{
    struct binary_header header = {
        .magic = BINARY_REQUEST_MAGIC,
        .opcode = example->opcode,
        .key_size = htobe16((uint16_t)example->key.size),
        .extras_size = (uint8_t)example->extras.size,
        .body_size =
            htobe32((uint32_t)(example->extras.size + example->key.size + example->value.size)),
        .opaque = OPAQUE,
        .cas = htobe64(example->cas),
    };
    memcpy(to, &header, sizeof header);
    char *end = put_slice(put_slice(to + sizeof header, example->extras), example->key);
    return slice_between(to, put_slice(end, example->value));
}

static void assert_parsed(const struct example *example, size_t size, struct binary_parse parse,
                          const struct request *request)
{
    char line[REQUEST_WRITE_MAX + 1];
    assert_int_equal(parse.status, example->status);
    assert_int_equal(parse.error, example->error);
    assert_int_equal(parse.size, parse.status == PARSE_FATAL ? 0 : size);
    assert_int_equal(request->echo.opaque, OPAQUE);
    assert_int_equal(request->echo.opcode, example->opcode);
    if (example->line) {
        *request_write_line(line, request, 0, 0) = '\0';
        assert_string_equal(line, example->line);
    }
    if (parse.status == PARSE_READY)
        assert_true(slice_equal(request->value, example->value));
}

/* Each input is a block of its exact size, so that a sanitizer sees any read past it. */
static void every_split_waits_or_gives_the_whole_frames_result(void **state)
{
    (void)state;
    for (const struct example *example = examples; example < examples + COUNT_OF(examples);
         example++) {
        char bytes[100] = {0};
        size_t whole = put_frame(bytes, example).size;
        for (size_t size = 1; size <= whole + 2; size++) {
            struct request request;
            char *input = malloc(size);
            memcpy(input, bytes, size);
            struct binary_parse parse =
                binary_parse(&request, (struct slice){input, size}, VALUE_LIMIT);
            if (parse.status == PARSE_INCOMPLETE && size < whole)
                assert_true(parse.size == 0 || (parse.size > size && parse.size <= whole));
            else
                assert_parsed(example, whole, parse, &request);
            assert_true(parse.status != PARSE_READY || size >= whole);
            free(input);
        }
    }
}

/* Returns the status, and checks that the header tells the response's size. */
static unsigned status_for(uint8_t opcode, const char *line)
{
    struct reply reply;
    struct slice value;
    struct binary_header header;
    char room[BINARY_WRITE_MAX];
    assert_int_equal(reply_parse(&reply, slice_of(line), SLICE("")), REPLY_READY);
    char *end = binary_write_reply(room, (struct binary_echo){OPAQUE, opcode, true}, SLICE("k"),
                                   &reply, &value);
    memcpy(&header, room, sizeof header);
    assert_int_equal(be32toh(header.body_size), (size_t)(end - room) - sizeof header + value.size);
    return be16toh(header.status);
}

static void a_servers_errors_have_statuses(void **state)
{
    (void)state;
    char endless[REPLY_LINE_MAX] = "SERVER_ERROR ";
    memset(endless + strlen(endless), 'x', 1000);
    put_slice(endless + strlen(endless), SLICE("\r\n"));
    assert_int_equal(status_for(0x01, endless), BINARY_TEMPORARY_FAILURE);
    assert_int_equal(status_for(0x11, "SERVER_ERROR out of memory storing object\r\n"),
                     BINARY_NO_MEMORY);
    assert_int_equal(status_for(0x04, "ERROR\r\n"), BINARY_UNKNOWN);
    assert_int_equal(status_for(0x05, "VA 1\r\nx\r\n"), BINARY_NOT_A_NUMBER);
    assert_int_equal(status_for(0x00, "SERVER_ERROR refcount overflow\r\n"), BINARY_NOT_FOUND);
}

static void the_proxys_own_ok_is_a_whole_reply(void **state)
{
    (void)state;
    assert_int_equal(reply_ok.line_size, reply_ok.bytes.size);
    assert_int_equal(reply_cas(&reply_ok), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_waits_or_gives_the_whole_frames_result),
        cmocka_unit_test(a_servers_errors_have_statuses),
        cmocka_unit_test(the_proxys_own_ok_is_a_whole_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
