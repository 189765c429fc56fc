/* Empties one server's journal: deletes its stale keys there, and purges the server of those that a
 * bitmap matches. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct replay;
struct router;
struct server;

struct replay *replay_new(struct router *router, struct server *server, int endpoint);
/* Only once no snapshot has the server, or the router has stopped. */
void replay_free(struct replay *replay);

/* Starts on whatever there is to do, unless it is already at that. */
void replay_nudge(struct replay *replay);
/* Whether the journal has been all but empty at some moment from `time` on. */
bool replay_has_caught_up(const struct replay *replay, int64_t time);
