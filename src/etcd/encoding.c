#include "etcd/encoding.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/alloc.h"

json_t *etcd_encode_bytes(struct slice bytes)
{
    unsigned char *text = must(malloc((bytes.size + 2) / 3 * 4 + 1));
    int size = EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.size);
    json_t *field = must(json_stringn_nocheck((const char *)text, (size_t)size));
    free(text);
    return field;
}

json_t *etcd_encode_number(int64_t number)
{
    return must(json_sprintf("%" PRId64, number));
}

json_t *etcd_encode_prefix(json_t *object, const char *prefix)
{
    /* As a start, one NUL is the least key. As an end, it means that there is none. */
    const struct slice nul = {"", 1};
    char *end = must(strdup(prefix));
    size_t size = strlen(end);
    while (size > 0 && end[size - 1] == '\xff')
        size--;
    if (size > 0)
        end[size - 1]++;
    json_object_set_new(object, "key", etcd_encode_bytes(*prefix ? slice_of(prefix) : nul));
    json_object_set_new(object, "range_end",
                        etcd_encode_bytes(size > 0 ? (struct slice){end, size} : nul));
    free(end);
    return object;
}

struct slice etcd_decode_bytes(const json_t *field)
{
    const char *text = json_is_string(field) ? json_string_value(field) : "";
    size_t length = strlen(text);
    char *bytes = must(malloc(length / 4 * 3 + 1));
    int size = EVP_DecodeBlock((unsigned char *)bytes, (const unsigned char *)text, (int)length);
    /* OpenSSL counts the padding as bytes. */
    for (size_t i = 1; i <= 2 && i <= length && text[length - i] == '='; i++)
        size--;
    if (size < 0) {
        free(bytes);
        return (struct slice){0};
    }
    bytes[size] = '\0';
    return (struct slice){bytes, (size_t)size};
}

int64_t etcd_decode_number(const json_t *field)
{
    return json_is_string(field) ? strtoll(json_string_value(field), NULL, 10)
                                 : json_integer_value(field);
}
