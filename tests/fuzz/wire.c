#include "wire.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "model.h"
#include "protocol/request_parse.h"
#include "protocol/request_write.h"

#define HEADER_SIZE 24

bool wire_is_forwarded(const struct request *request)
{
    return request->verb->hits != 0 || request->verb->id == VERB_FLUSH_ALL;
}

void wire_print(struct bytes *output, const struct request *request, unsigned tag,
                uint64_t cas_offset)
{
    char *room = must(malloc(REQUEST_WRITE_MAX));
    char *end = request_write_line(room, request, tag, cas_offset);
    bytes_add(output, slice_between(room, put_slice(end, SLICE("\r\n"))));
    free(room);
    if (request->verb->sends_value) {
        bytes_add(output, request->value);
        bytes_add(output, SLICE("\r\n"));
    }
}

static bool flags_equal(const struct meta_flag *a, const struct meta_flag *b)
{
    if (a->letter != b->letter || a->argument != b->argument)
        return false;
    if (a->argument == META_NUMBER)
        return a->number == b->number;
    if (a->argument == META_LIFETIME)
        return a->lifetime == b->lifetime;
    if (a->argument == META_NONE || slice_equal(a->text, b->text))
        return true;
    /* A number after E loses its leading zeros. */
    uint64_t first = 0;
    uint64_t second = 0;
    return a->letter == 'E' && slice_to_number(a->text, UINT64_MAX, &first) &&
           slice_to_number(b->text, UINT64_MAX, &second) && first == second;
}

bool wire_requests_equal(const struct request *a, const struct request *b)
{
    bool equal = a->verb == b->verb && slice_equal(a->key, b->key) &&
                 slice_equal(a->value, b->value) && a->number == b->number &&
                 a->client_flags == b->client_flags && a->exptime == b->exptime &&
                 a->base64 == b->base64 && a->flag_count == b->flag_count;
    for (unsigned i = 0; equal && i < a->flag_count; i++)
        equal = flags_equal(&a->flags[i], &b->flags[i]);
    return equal;
}

static void check_one_command(struct slice printed, const struct request *request)
{
    struct model_request seen;
    CHECK(model_read(&seen, printed) && seen.size == printed.size);
    CHECK(request->base64 || slice_equal(seen.keys, request->key));
    CHECK(slice_equal(seen.value, request->value));
}

void wire_check_request(const struct request *request)
{
    struct bytes printed = {0};
    wire_print(&printed, request, request->verb->is_tagged ? 99999 : 0, UINT64_C(1) << 51);
    check_one_command(bytes_all(&printed), request);
    printed.size = 0;
    wire_print(&printed, request, 0, 0);
    check_one_command(bytes_all(&printed), request);

    struct request again;
    struct request_limits none = {SIZE_MAX, SIZE_MAX};
    struct parse parse = request_parse(&again, bytes_all(&printed), 0, &none);
    CHECK(parse.status == PARSE_READY && parse.size == printed.size);
    CHECK(wire_requests_equal(request, &again) && !again.noreply && !again.quiet);
    bytes_fini(&printed);
}

static size_t read_big_endian(const char *from, size_t size)
{
    size_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)from[i];
    return number;
}

struct wire_response wire_take_response(struct slice *output, struct binary_echo echo)
{
    CHECK(output->size >= HEADER_SIZE);
    const char *header = output->data;
    CHECK(header[0] == '\x81' && (uint8_t)header[1] == echo.opcode && header[5] == 0);
    CHECK(memcmp(header + 12, &echo.opaque, 4) == 0);
    size_t key_size = read_big_endian(header + 2, 2);
    size_t extras_size = read_big_endian(header + 4, 1);
    size_t body_size = read_big_endian(header + 8, 4);
    CHECK(extras_size + key_size <= body_size && body_size <= output->size - HEADER_SIZE);
    struct wire_response response = {.status = (unsigned)read_big_endian(header + 6, 2)};
    CHECK(extras_size == 0 || (extras_size == 4 && response.status == 0));
    response.key = (struct slice){header + HEADER_SIZE + extras_size, key_size};
    *output = slice_after(*output, HEADER_SIZE + body_size);
    response.value = slice_between(response.key.data + key_size, output->data);
    return response;
}
