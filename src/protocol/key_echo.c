#include "protocol/key_echo.h"

#include <openssl/evp.h>

/* NULL if the reply names no key. */
static const char *find_key(const struct reply *reply)
{
    if (reply->kind == REPLY_VALUE)
        return reply->key.data;
    if (reply->kind == REPLY_ME)
        return reply->bytes.data + sizeof "ME";
    return reply_is_error(reply) ? NULL : reply_flag(reply, 'k').data;
}

static struct slice encode(char *room, struct slice key)
{
    int size =
        EVP_EncodeBlock((unsigned char *)room, (const unsigned char *)key.data, (int)key.size);
    return (struct slice){room, (size_t)size};
}

bool key_echo_restore(struct line_edit *edit, char room[KEY_ECHO_MAX], const struct reply *reply,
                      struct slice sent, struct slice stored)
{
    const char *start = find_key(reply);
    if (!start || start >= reply->bytes.data + reply->line_size)
        return false;
    const char *end = reply->bytes.data + reply->line_size;
    /* The form depends on how the item was stored, and on the server's version. */
    struct slice encoded = encode(room, stored);
    if (slice_starts_with(slice_between(start, end), encoded))
        *edit = (struct line_edit){{start, encoded.size}, encode(room, sent)};
    else
        *edit = (struct line_edit){{start, 0}, {sent.data, sent.size - stored.size}};
    return true;
}
