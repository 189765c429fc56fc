#include "rights.h"

#include <openssl/evp.h>

#define SASL_HEAD "\x80\x21\0\5\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\0PLAIN"

void rights_add_login(struct bytes *output, enum role role, bool is_binary)
{
    if (role == ROLE_READER)
        bytes_add(output, is_binary ? SLICE(SASL_HEAD "\0reader\0one")
                                    : SLICE("set x 0 0 10\r\nreader one\r\n"));
    if (role == ROLE_KEEPER)
        bytes_add(output, is_binary ? SLICE(SASL_HEAD "\0keeper\0two")
                                    : SLICE("set x 0 0 10\r\nkeeper two\r\n"));
}

void rights_check_login(struct slice received, enum role role, bool is_binary)
{
    struct slice success = is_binary ? SLICE("\x81\x21\0\0\0\0\0\0") : SLICE("STORED\r\n");
    CHECK(role < ROLE_READER || slice_starts_with(received, success));
}

static bool has_flag(struct slice flags, const char *letters)
{
    for (struct slice flag = slice_next_word(&flags); flag.size > 0;
         flag = slice_next_word(&flags)) {
        if (strchr(letters, flag.data[0]))
            return true;
    }
    return false;
}

static void check_key(struct slice key, bool is_base64)
{
    unsigned char start[3];
    if (is_base64) {
        CHECK(key.size >= 4 && EVP_DecodeBlock(start, (const unsigned char *)key.data, 4) == 3);
        key = (struct slice){(const char *)start, sizeof start};
    }
    CHECK(slice_starts_with(key, SLICE("a")) || slice_starts_with(key, SLICE("La")));
}

void rights_check(const struct model_request *request, enum role role)
{
    if (role == ROLE_UNCHECKED)
        return;
    CHECK(role != ROLE_STRANGER);
    if (model_is(request, "version"))
        return;
    CHECK(!model_is(request, "flush_all"));
    for (struct slice keys = request->keys; keys.size > 0;)
        check_key(slice_next_word(&keys), has_flag(request->flags, "b"));
    if (role == ROLE_READER)
        CHECK(model_is(request, "get") || model_is(request, "gets") || model_is(request, "me") ||
              (model_is(request, "mg") && !has_flag(request->flags, "TNRE")));
}
