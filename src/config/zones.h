/* Turns the pools that a file lists into those that the proxy routes by. Each zone becomes a pool
 * of its own, with its pool's name and settings, and drained servers are set apart. Any thread. */
#pragma once

#include <stdint.h>

struct config;

/* Makes `pools` of `listed_pools`. They borrow all but `title`, `zone` and their arrays of servers.
 */
void config_expand_zones(struct config *config);
/* Moves the servers with `drain` to the ends of those arrays. The rules need the file's order. */
void config_set_drained_apart(struct config *config);
void config_free_expanded(struct config *config);
/* A pool's `title`. `zone` may be NULL. The caller frees it. */
char *config_title(const char *name, const char *zone);
/* See route/zone_order.h. */
uint64_t config_zone_seed(const char *zone);
