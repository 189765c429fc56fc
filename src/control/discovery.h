/* Keeps the servers of the running proxy's pools in step with DNS: tells when they may have
 * changed, and how. The control thread only. */
#pragma once

#include <stdbool.h>

struct config;
struct discovery;
struct dns_cache;
struct loop;
struct ring_set;
struct ring_set_changes;

/* `on_news` runs when a server's grace period ends. */
struct discovery *discovery_new(struct loop *loop, struct dns_cache *dns_cache,
                                void (*on_news)(void *context), void *context);
void discovery_free(struct discovery *discovery);

/* Whether an answer has changed or a grace period has ended since the last discovery_expand. */
bool discovery_is_due(struct discovery *discovery);
/* Works out how the pools of `ring_set` have to change, given the configuration that is being
 * served, which may be NULL. Returns false if its pools cannot hold their servers. */
bool discovery_expand(struct discovery *discovery, const struct ring_set *ring_set,
                      const struct config *served, struct ring_set_changes *changes);
/* For when those changes were not applied: it is due again in a second. */
void discovery_retry(struct discovery *discovery);
