/* A client's request for a key that is marked stale, is on a stand-in or is being handed over. The
 * router's thread only. */
#pragma once

#include "copies/router.h"

/* False if the request of `call` can simply be sent to its home. */
bool slow_request_is_needed(struct router *router, const struct destination *destination,
                            const struct call *call);

/* `call` gets the reply, as if from a backend. Returns the memory that this takes until then, or 0
 * if there is none for its value. */
size_t slow_request_start(struct router *router, int listener,
                          const struct destination *destination, struct call *call,
                          const struct request *request);
