/* Slows the guessing of passwords. It counts by address and user, so that more connections bring no
 * more guesses, and one application's wrong password holds up no other's logins. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define GUESSES_SOURCES 4096

/* Starts zeroed. */
struct guesses {
    _Atomic int64_t paid_at[GUESSES_SOURCES]; /* when a source's failures are forgotten */
};

/* The source of a login on `socket`. `user` is any number that stands for the user. */
size_t guesses_source(int socket, size_t user);
/* When the source's next login may be looked at. A right one waits too, since its quick reply would
 * tell it from the others. The login counts as failed, unless that time is not before `deadline`.
 */
int64_t guesses_take_turn(struct guesses *guesses, size_t source, int64_t now, int64_t deadline);
/* That login was right. */
void guesses_refund(struct guesses *guesses, size_t source);
