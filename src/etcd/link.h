/* An HTTP connection to one endpoint, for one request at a time. It connects when it has to, and
 * has no deadline of its own. The loop's thread only. */
#pragma once

#include "etcd/host.h"

struct evbuffer;

/* Runs when more of the reply has come, or it has ended. It may free the link, or post again. */
typedef void etcd_link_callback(void *context);

struct etcd_link {
    struct list idle; /* for its owner */
    struct etcd_host *host;
    int status;             /* HTTP's, or 0 until it has come */
    struct evbuffer *reply; /* its body so far, which the owner may drain */
    bool has_ended;
    char *problem; /* NULL, or why it has ended early; "it" is the endpoint */

    enum {
        ETCD_LINK_IDLE,
        ETCD_LINK_FINDING,
        ETCD_LINK_ASKING
    } stage;
    struct etcd_waiter waiter;
    struct evhttp_connection *connection;
    bool has_closed; /* after it had connected */
    size_t address;  /* counts as the host's `first_address` does */
    size_t tries;
    size_t received;
    const char *path;
    char *token;
    const char *body;
    etcd_link_callback *callback;
    void *context;
};

struct etcd_link *etcd_link_new(struct etcd_host *host);
void etcd_link_free(struct etcd_link *link);
/* `path` and `body` must last until the reply has ended. `token` may be NULL or empty. */
void etcd_link_post(struct etcd_link *link, const char *path, const char *token, const char *body,
                    etcd_link_callback *callback, void *context);
/* For a request that has run out of time: returns the cause, and makes the next connection start
 * at another address. */
const char *etcd_link_give_up(struct etcd_link *link);
