/* Asks an ElastiCache configuration endpoint for its nodes, with `config get cluster`. The loop's
 * thread only. */
#pragma once

#include "net/resolver.h"

struct address;
struct elasticache;
struct tls_profile;

struct elasticache *elasticache_new(struct loop *loop, const struct address *endpoint);
/* A question that is under way ends without its callback, but it must not be waiting for a resolver
 * that still exists. Freeing NULL does nothing. */
void elasticache_free(struct elasticache *elasticache);
/* For later questions. Takes `tls` and `login`, either of which may be NULL. */
void elasticache_set_access(struct elasticache *elasticache, struct tls_profile *tls, char *login);

/* The answer's targets are the nodes, and its error lasts until the next question. `callback` runs
 * once, perhaps before this returns. An earlier question is dropped, as by elasticache_free. */
void elasticache_ask(struct elasticache *elasticache, struct resolver *resolver,
                     resolver_callback *callback, void *context);

/* Visits each node that the last good answer gave both a host name and an IP address. */
void elasticache_each_named(const struct elasticache *elasticache,
                            void (*visit)(void *context, char *host,
                                          const struct socket_address *address),
                            void *context);
