/* The forms of a login on the wire: memcached's `-Y` in text, and SASL PLAIN. Any thread. */
#pragma once

#include "base/slice.h"

#define LOGIN_USER_MAX 250
#define LOGIN_PASSWORD_MAX 4096
/* Of a whole message. SASL may name the user twice. */
#define LOGIN_MESSAGE_MAX (2 * (LOGIN_USER_MAX + 1) + LOGIN_PASSWORD_MAX)
#define LOGIN_DIGEST_SIZE 32

#define LOGIN_ERROR_MISSING "CLIENT_ERROR unauthenticated"
#define LOGIN_ERROR_WRONG "CLIENT_ERROR authentication failure"

struct credentials {
    struct slice user;
    struct slice password;
};

/* Both are empty if the message is malformed, which no user matches. */
struct credentials login_read_text(struct slice value);
struct credentials login_read_plain(struct slice message);
/* It stands for the pair, and has one size, so that comparing two takes a constant time. */
void login_digest(struct credentials credentials, unsigned char digest[LOGIN_DIGEST_SIZE]);

/* The request that logs in to a server, or NULL if `user` is. The caller frees it. */
char *login_request_new(const char *user, const char *password);
/* Whether a connection is of use after this reply to that request. */
bool login_has_passed(struct slice reply);
