/* Tells a server that joins a pool in use, whose items may be old, from one that is adopted with
 * its pool. It remembers the servers that have left. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct arrivals;
struct routing;
struct server;
struct witness;

struct arrivals *arrivals_new(void);
void arrivals_free(struct arrivals *arrivals);

/* Sets `has_joined` and `witness` of each server that `previous` lacks. That is NULL at the start.
 */
void arrivals_review(struct arrivals *arrivals, const struct routing *routing,
                     const struct routing *previous);
/* Whether the server's process left under another address after this one came, with no stale key.
 */
bool arrivals_has_replaced(const struct arrivals *arrivals, const struct server *server);
/* When the server's address or process last left, or else when this proxy started, by clock_unix.
 * It may have missed writes since then. */
int64_t arrivals_absent_since(const struct arrivals *arrivals, const struct server *server);
/* Whether this proxy had the witness when `server` came. */
bool arrivals_had_witness(const struct arrivals *arrivals, const struct routing *routing,
                          const struct server *server, const struct witness *witness);
