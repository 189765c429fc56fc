/* The part of dispatch.h for a client that speaks the binary protocol. The worker's thread only. */
#pragma once

#include "base/slice.h"
#include "client/session.h"

/* Starts the frame at the front of `input`, and leaves its size in the session's `skip`. */
enum step dispatch_binary(struct session *session, struct slice input);
