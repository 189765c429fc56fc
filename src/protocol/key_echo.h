/* Puts a stripped prefix back on the key that a text reply names. Any thread. */
#pragma once

#include "protocol/reply.h"
#include "protocol/request.h"

/* Room for any key in base64, with a NUL. */
#define KEY_ECHO_MAX ((KEY_SIZE_MAX + 2) / 3 * 4 + 1)

/* `old` lies in a reply's line, and may be empty. */
struct line_edit {
    struct slice old;
    struct slice new;
};

/* `stored` is the end of `sent`, which is the client's key. The key keeps the form that the server
 * gave it, plain or base64. Returns false if the reply names no key. */
bool key_echo_restore(struct line_edit *edit, char room[KEY_ECHO_MAX], const struct reply *reply,
                      struct slice sent, struct slice stored);
