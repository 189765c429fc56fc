/* Who a client is, and what it may do. The host's thread only. */
#pragma once

#include "client/host.h"
#include "protocol/login.h"

struct config_user;

/* Starts zeroed, and login_review follows. */
struct login {
    bool is_checked; /* the file has users */
    bool is_offered; /* and the listener has none of its own */
    bool has_digest;
    const struct config_user *user;          /* in the current snapshot, or NULL */
    struct login_wait *wait;                 /* while a login is awaited; otherwise NULL */
    unsigned char digest[LOGIN_DIGEST_SIZE]; /* of what it logged in with */
};

enum login_result {
    LOGIN_PASSED,
    LOGIN_FAILED,
    LOGIN_DELAYED, /* offer it again when the stream is woken */
};

/* Finds the client's user in the current snapshot. A client that has to log in, and does not in
 * time, has its stream failed. Returns false if it could send requests before, and now cannot. */
bool login_review(struct login *login, struct client_host *host, int listener,
                  struct stream *stream);
void login_fini(struct login *login);

/* For a client that is offered a login. It ends any earlier one. */
enum login_result login_try(struct login *login, struct client_host *host, struct stream *stream,
                            struct credentials credentials);
/* Counts a request that came while a login is awaited. Returns false once there are too many. */
bool login_tolerates_request(struct login *login);

/* For a flush, or a request with one key as the client sent it. Only if `is_checked`. */
bool login_allows(const struct login *login, const struct request *request);
/* For the log: the client's address, with its user. The caller frees it. */
char *login_describe(const struct login *login, const struct stream *stream);
