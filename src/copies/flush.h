/* flush_all: one request to many servers, with one reply. The worker's thread only. */
#pragma once

#include "copies/router.h"

/* Flushes every server that may hold keys of the listener's clients. `parent` gets OK only if all
 * of them agreed. */
void flush_start(struct router *router, int listener, int32_t delay, struct call *parent);
