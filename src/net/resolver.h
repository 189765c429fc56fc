/* DNS and /etc/hosts through c-ares, driven by an event loop. The loop's thread only. */
#pragma once

#include <stddef.h>

struct loop;
struct resolver;
struct socket_address;

struct resolver_answer {
    const char *error;                      /* NULL if there is at least one address */
    const struct socket_address *addresses; /* sorted, IPv4 first; their ports are 0 */
    size_t count;
};

typedef void resolver_callback(void *context, const struct resolver_answer *answer);

/* `server` may be empty, for the system's. Logs the cause and returns NULL on failure. */
struct resolver *resolver_new(struct loop *loop, const struct socket_address *server);
/* Lookups that are under way end without their callback. Freeing NULL does nothing. */
void resolver_free(struct resolver *resolver);

/* `callback` runs once, perhaps before this returns. */
void resolver_find(struct resolver *resolver, const char *host, resolver_callback *callback,
                   void *context);
