/* What DNS says of the names in a configuration: servers' host names, the names to discover servers
 * by, and the targets of their SRV records. ElastiCache's endpoints are kept in the same way. Each
 * is looked up at each load and whenever its TTL has run out, and keeps its last good answer
 * through a failure. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct address;
struct config_server;
struct dns_cache;
struct loop;
struct resolver_answer;
struct ring_set;
struct socket_address;

/* `on_news` runs at the end of a turn in which an answer came or a wait ran out. */
struct dns_cache *dns_cache_new(struct loop *loop, void (*on_news)(void *context), void *context);
void dns_cache_free(struct dns_cache *cache);

/* Starts to look up the names of a ring set, beside those already known, and with the present
 * /etc/resolv.conf. */
void dns_cache_request(struct dns_cache *cache, const struct ring_set *ring_set);
/* The same for the servers of its `previous` blocks. The next dns_cache_keep_only forgets them. */
void dns_cache_request_previous(struct dns_cache *cache, const struct ring_set *ring_set);
/* Looks every name up now, whatever its TTL. */
void dns_cache_ask_again(struct dns_cache *cache);
/* False while a name that is new has not had its first answer, for up to a second. */
bool dns_cache_is_ready(const struct dns_cache *cache);
/* Forgets the names of every other ring set. */
void dns_cache_keep_only(struct dns_cache *cache, const struct ring_set *ring_set);

/* Whether a server's address has changed since the last time this was asked. */
bool dns_cache_take_change(struct dns_cache *cache);
/* For any kind of address. False if it is a name that has not resolved. */
bool dns_cache_resolve(const struct dns_cache *cache, const struct address *server,
                       struct socket_address *resolved);
/* Whether `address` is one of those that the server's name has. */
bool dns_cache_gives(const struct dns_cache *cache, const struct address *server,
                     const struct socket_address *address);

/* Whether the records of a name to discover by have changed since the last time this was asked. */
bool dns_cache_take_discovery(struct dns_cache *cache);
/* The last good answer for an entry that discovers servers. It is empty before the first. */
const struct resolver_answer *dns_cache_records(const struct dns_cache *cache,
                                                const struct config_server *entry);

uint64_t dns_cache_count_failures(const struct dns_cache *cache);

/* The last good answers, for a saved state. */
json_t *dns_cache_save(const struct dns_cache *cache);
/* Before the first request. If they `are_fresh`, the start does not wait for new ones. */
void dns_cache_restore(struct dns_cache *cache, const json_t *saved, bool are_fresh);
