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
/* How long the source's next login must wait before it is looked at, or 0. A right one waits too,
 * since its quick reply would tell it from the others. */
int64_t guesses_delay(const struct guesses *guesses, size_t source, int64_t now);
void guesses_note_failure(struct guesses *guesses, size_t source, int64_t now);
