/* The remedy for a word that is none of those allowed. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed, but for `word`. */
struct hint {
    const char *word;
    const char *nearest; /* NULL unless an offered word is a likely meaning */
    size_t distance;     /* to `nearest`; 0 if it differs only in letter case */
    char *list;
    size_t count;
};

/* Call it for each allowed word. `allowed` must outlive the hint. */
void hint_offer(struct hint *hint, const char *allowed);
/* Whether an offered word is at most one keystroke away. */
bool hint_is_close(const struct hint *hint);
/* "did you mean 'x'?" or "use one of: x, y". Ends the hint. The caller frees the text. */
char *hint_finish(struct hint *hint);
