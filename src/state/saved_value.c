#include "state/saved_value.h"

#include <event2/http.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/clock.h"

#define NUMBER_MAX (INT64_C(1) << 60)

char *saved_encode(struct slice bytes)
{
    return must(evhttp_uriencode(bytes.data, (ev_ssize_t)bytes.size, 0));
}

char *saved_decode(struct slice text, size_t *size)
{
    char *copy = must(strndup(text.data, text.size));
    char *bytes = must(evhttp_uridecode(copy, 0, size));
    free(copy);
    return bytes;
}

json_t *saved_bytes(struct slice bytes)
{
    char *text = saved_encode(bytes);
    json_t *value = must(json_string_nocheck(text));
    free(text);
    return value;
}

json_t *saved_text(const char *text)
{
    return text ? saved_bytes(slice_of(text)) : json_null();
}

char *saved_read_bytes(const json_t *value, size_t *size)
{
    return json_is_string(value) ? must(evhttp_uridecode(json_string_value(value), 0, size)) : NULL;
}

char *saved_read_text(const json_t *object, const char *member)
{
    return saved_read_bytes(json_object_get(object, member), NULL);
}

json_t *saved_address(const struct socket_address *address)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    return saved_text(socket_address_format(address, text));
}

bool saved_read_address(const json_t *value, struct socket_address *address)
{
    char *text = saved_read_bytes(value, NULL);
    struct address parsed;
    bool is_valid = text && !address_init(&parsed, text, NULL);
    free(text);
    if (!is_valid)
        return false;
    *address = parsed.socket;
    address_fini(&parsed);
    return address->size > 0;
}

int64_t saved_read_number(const json_t *object, const char *member)
{
    int64_t number = json_integer_value(json_object_get(object, member));
    return MIN(MAX(number, -NUMBER_MAX), NUMBER_MAX);
}

uint64_t saved_read_bits(const json_t *object, const char *member)
{
    return (uint64_t)json_integer_value(json_object_get(object, member));
}

bool saved_read_flag(const json_t *object, const char *member)
{
    return json_is_true(json_object_get(object, member));
}

json_t *saved_time(int64_t time, int64_t now)
{
    return time == 0 ? json_null() : must(json_integer(now - time));
}

int64_t saved_read_time(const json_t *object, const char *member, int64_t now)
{
    if (!json_is_integer(json_object_get(object, member)))
        return 0;
    return now - MIN(MAX(saved_read_number(object, member), 1), CLOCK_ORIGIN / 2);
}
