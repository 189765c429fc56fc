/* flush_all: one request to many servers, with one reply. The worker's thread only. */
#pragma once

struct request;
struct router;
struct slot;

/* Sends `request` to every server that may hold keys of the listener's clients, and fills `slot`
 * with OK only if all of them agreed. A server that missed it has all of its keys journalled. */
void flush_start(struct router *router, int listener, const struct request *request,
                 struct slot *slot);
/* Fails those that have not been sent. */
void flush_abandon(struct router *router);
