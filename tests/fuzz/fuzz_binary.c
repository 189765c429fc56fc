/* A client's binary frames. */
#include <endian.h>

#include "protocol/binary_parse.h"
#include "protocol/binary_write.h"
#include "wire.h"

#define VALUE_LIMIT (2U << 20)

/* A part of a frame is waited for, or has the result of the whole. */
static void check_cuts(struct slice input, const struct request *request, struct binary_parse whole)
{
    bool is_delimited = whole.size > 0 && whole.size < input.size;
    size_t size = is_delimited ? whole.size : input.size;
    for (size_t cut = 0; cut <= size; cut = next_cut(cut, size)) {
        struct slice part = exact_new((struct slice){input.data, cut});
        struct request partial;
        struct binary_parse parse = binary_parse(&partial, part, VALUE_LIMIT);
        if (parse.status == PARSE_INCOMPLETE) {
            CHECK(cut < size || whole.status == PARSE_INCOMPLETE);
            CHECK(parse.size == 0 || (parse.size > cut && parse.size <= whole.size));
            CHECK(parse.size <= VALUE_LIMIT + BINARY_WRITE_MAX + 4);
        } else {
            CHECK(parse.status == whole.status && parse.error == whole.error);
            CHECK(parse.size == whole.size);
            CHECK(parse.status != PARSE_READY || wire_requests_equal(&partial, request));
        }
        exact_free(part);
    }
}

static void check_refusal(struct binary_echo echo, enum binary_status status)
{
    char room[BINARY_WRITE_MAX];
    struct slice output = slice_between(room, binary_write_error(room, echo, status));
    struct wire_response response = wire_take_response(&output, echo);
    CHECK(output.size == 0 && response.status == status && response.value.size > 0);
}

static void check_against_frame(const struct request *request, struct binary_parse parse,
                                struct slice input)
{
    struct binary_header header;
    memcpy(&header, input.data, sizeof header);
    CHECK(parse.size == sizeof header + be32toh(header.body_size));
    CHECK(request->echo.opaque == header.opaque && request->echo.opcode == header.opcode);
    if (parse.status == PARSE_REFUSED)
        return;
    struct slice key = {input.data + sizeof header + header.extras_size, be16toh(header.key_size)};
    CHECK(slice_equal(request->key, key));
    if (parse.status == PARSE_READY)
        CHECK(slice_equal(request->value,
                          slice_between(key.data + key.size, input.data + parse.size)));
    if (wire_is_forwarded(request))
        wire_check_request(request);
}

void fuzz_binary(struct slice input)
{
    for (;;) {
        struct request request;
        struct binary_parse parse = binary_parse(&request, input, VALUE_LIMIT);
        check_cuts(input, &request, parse);
        if (parse.error != BINARY_OK)
            check_refusal(request.echo, parse.error);
        if (parse.status == PARSE_INCOMPLETE || parse.status == PARSE_FATAL)
            return;
        CHECK((parse.status == PARSE_READY) == (parse.error == BINARY_OK));
        check_against_frame(&request, parse, input);
        if (parse.size >= input.size)
            return;
        input = slice_after(input, parse.size);
    }
}
