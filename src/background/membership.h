/* Tells a server that joins a pool in use, whose items may be old, from one that is adopted with
 * its pool. It remembers the servers that have left. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct membership;
struct server;
struct snapshot;
struct witness;

struct membership *membership_new(void);
void membership_free(struct membership *membership);

/* Sets `has_joined` and `witness` of each server that `previous` lacks. That is NULL at the start.
 */
void membership_review(struct membership *membership, const struct snapshot *snapshot,
                       const struct snapshot *previous);
/* Whether the server's process left under another address after this one came, with no stale key.
 */
bool membership_has_replaced(const struct membership *membership, const struct server *server);
/* When the server's address or process last left, or else when this proxy started, by clock_unix.
 * It may have missed writes since then. */
int64_t membership_absent_since(const struct membership *membership, const struct server *server);
/* Whether a name that was listed at the start has had no answer yet. */
bool membership_awaits_names(const struct membership *membership);
/* The time by clock_unix since which no server has left, for the next process to start from. */
int64_t membership_known_since(const struct membership *membership);
void membership_know_since(struct membership *membership, int64_t time);
/* Whether this proxy had the witness when `server` came. */
bool membership_had_witness(const struct membership *membership, const struct snapshot *snapshot,
                            const struct server *server, const struct witness *witness);
