/* The part of dispatch.h for a client that has not logged in. Nothing here reaches a server. The
 * worker's thread only. */
#pragma once

#include "base/slice.h"
#include "client/session.h"

/* Answers the request at the front of `input`, and leaves its size in the session's `skip`. It also
 * takes the SASL frames of a client that has logged in before. */
enum step dispatch_login(struct session *session, struct slice input, bool is_binary);
