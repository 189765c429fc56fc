/* Remembers for a second what has just been found out about a key that is being handed over, so
 * that a busy key is not looked for on other servers at each request. It may forget sooner. Any
 * thread. */
#pragma once

#include "route/destination.h"

enum key_note {
    NOTE_MOVED, /* no other server has a copy, or else a disputed key has had its chance to move */
    NOTE_AT_HOME, /* a disputed key was found there and nowhere else */
};

/* The caller frees them. */
struct key_notes *key_notes_new(void);
void key_notes_add(struct key_notes *notes, const struct snapshot *snapshot,
                   const struct destination *destination, struct slice key, enum key_note note,
                   int64_t now);
bool key_notes_has(const struct key_notes *notes, const struct snapshot *snapshot,
                   const struct destination *destination, struct slice key, enum key_note note,
                   int64_t now);
