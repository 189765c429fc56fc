/* Keeps the servers of the running proxy's pools in step with DNS: tells when they may have
 * changed, and how. The control thread only. */
#pragma once

#include <stdbool.h>

struct config;
struct discovery;
struct layout;
struct layout_changes;
struct loop;
struct names;

/* `on_news` runs when a server's grace period ends. */
struct discovery *discovery_new(struct loop *loop, struct names *names,
                                void (*on_news)(void *context), void *context);
void discovery_free(struct discovery *discovery);

/* Whether an answer has changed or a grace period has ended since the last discovery_expand. */
bool discovery_is_due(struct discovery *discovery);
/* Works out how the pools of `layout` have to change, given the configuration that is being served,
 * which may be NULL. Returns false if its pools cannot hold their servers. */
bool discovery_expand(struct discovery *discovery, const struct layout *layout,
                      const struct config *served, struct layout_changes *changes);
/* For when those changes were not applied: it is due again in a second. */
void discovery_retry(struct discovery *discovery);
