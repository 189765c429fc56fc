/* Closes a socket without losing what was sent on it. A close with unread input resets the
 * connection and discards undelivered replies, so the input is thrown away for a moment first. The
 * loop's thread only. */
#pragma once

#include "base/list.h"

struct loop;

/* Takes `socket`. It stays in `lingering` until it is closed, two seconds at most. */
void linger_close(struct loop *loop, struct list *lingering, int socket);
/* Gives up one of them without closing it. -1 if there is none. */
int linger_take(struct list *lingering);
/* Closes them all at once. */
void linger_abandon(struct list *lingering);
