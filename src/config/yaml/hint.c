#include "config/yaml/hint.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

#define WORD_SIZE_MAX 40
#define LISTED_MAX 30

/* The cost of adding, dropping or replacing a letter, or of swapping two neighbours. */
#define EDIT 2

/* A separator is the likelier thing to forget: fnv1a64 is nearer to fnv1a_64 than to fnv1_64. */
static size_t cost_of_adding(char letter)
{
    return letter == '_' || letter == '-' ? EDIT / 2 : EDIT;
}

/* 0 if the two differ only in letter case. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t cost[WORD_SIZE_MAX + 1][WORD_SIZE_MAX + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (i + j) * EDIT;
                continue;
            }
            bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
            size_t least = cost[i - 1][j - 1] + (same ? 0 : EDIT);
            least = MIN(least, cost[i - 1][j] + cost_of_adding(a[i - 1]));
            least = MIN(least, cost[i][j - 1] + cost_of_adding(b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = MIN(least, cost[i - 2][j - 2] + EDIT);
            cost[i][j] = least;
        }
    }
    return cost[a_size][b_size];
}

void hint_offer(struct hint *hint, const char *allowed)
{
    if (hint->count++ < LISTED_MAX)
        hint->list = must_list(hint->list, allowed);
    size_t word_size = strlen(hint->word);
    size_t allowed_size = strlen(allowed);
    if (word_size > WORD_SIZE_MAX || allowed_size > WORD_SIZE_MAX)
        return;
    size_t distance = edit_distance(hint->word, word_size, allowed, allowed_size);
    if (distance <= MAX(word_size, allowed_size) / 3 * EDIT &&
        (!hint->nearest || distance < hint->distance)) {
        hint->nearest = allowed;
        hint->distance = distance;
    }
}

bool hint_is_close(const struct hint *hint)
{
    return hint->nearest && hint->distance <= EDIT;
}

char *hint_finish(struct hint *hint)
{
    char *remedy = hint->nearest ? must_format("did you mean '%s'?", hint->nearest)
                                 : must_format("use one of: %s%s", hint->list ? hint->list : "",
                                               hint->count > LISTED_MAX ? ", ..." : "");
    free(hint->list);
    hint->list = NULL;
    return remedy;
}
