/* A client's request for a key that is journalled, on a stand-in or being handed over. The worker's
 * thread only. */
#pragma once

#include "proxy/errand.h"

/* False if the request of `call` can simply be sent to its home. */
bool visit_is_needed(struct router *router, const struct destination *destination,
                     const struct call *call);

/* `call` gets the reply, as if from a backend. Returns the memory that this takes until then, or 0
 * if there is none to be had. */
size_t visit_start(struct router *router, int listener, const struct destination *destination,
                   struct call *call, const struct request *request);
