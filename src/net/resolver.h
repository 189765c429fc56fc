/* DNS and /etc/hosts through c-ares, driven by an event loop. It caches no answer. The loop's
 * thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct loop;
struct resolver;
struct socket_address;

/* Records are sorted, so the order that they came in does not show. */
struct resolver_answer {
    const char *error;                /* static; NULL if there is at least one record */
    struct socket_address *addresses; /* IPv4 first; their ports are 0 */
    size_t address_count;
    char **targets; /* of SRV records, as host:port in lower case */
    size_t target_count;
    int64_t ttl; /* the least of the records', in microseconds */
};

/* It may take the answer, by copying it and leaving it zeroed. */
typedef void resolver_callback(void *context, struct resolver_answer *answer);

/* `server` may be empty, for the system's. Logs the cause and returns NULL on failure. */
struct resolver *resolver_new(struct loop *loop, const struct socket_address *server);
/* Lookups that are under way end without their callback. Freeing NULL does nothing. */
void resolver_free(struct resolver *resolver);
/* Whether /etc/resolv.conf has changed. A resolver reads it only when it is made. */
bool resolver_is_outdated(const struct resolver *resolver);

/* Asks for A and AAAA records. A family that `last` has is left out only if DNS says that it has
 * no records, never because its query failed. `last` may be NULL. `callback` runs once, perhaps
 * before this returns. */
void resolver_find(struct resolver *resolver, const char *host, const struct resolver_answer *last,
                   resolver_callback *callback, void *context);
/* The same for SRV records. */
void resolver_find_targets(struct resolver *resolver, const char *name, resolver_callback *callback,
                           void *context);

bool resolver_answers_agree(const struct resolver_answer *a, const struct resolver_answer *b);
void resolver_answer_fini(struct resolver_answer *answer);
