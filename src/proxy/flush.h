/* flush_all: one request to many servers, with one reply. The worker's thread only. */
#pragma once

struct request;
struct router;
struct slot;

/* Sends `request` to every server that the listener's clients can reach, and fills `slot` with OK
 * only if all of them agreed. */
void flush_start(struct router *router, int listener, const struct request *request,
                 struct slot *slot);
