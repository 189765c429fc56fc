#include "state/state_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"

#define NAME "mcring-state"
#define CHECKSUM_FORMAT "%016" PRIx64

char *state_text_write(const json_t *document)
{
    char *json = must(json_dumps(document, JSON_COMPACT));
    char *body = must_format("%s\n", json);
    free(json);
    char *text = must_format(NAME " %d " CHECKSUM_FORMAT "\n%s", STATE_VERSION,
                             (uint64_t)XXH3_64bits(body, strlen(body)), body);
    free(body);
    return text;
}

json_t *state_text_read(struct slice text, const char **problem)
{
    const char *feed = text.size > 0 ? memchr(text.data, '\n', text.size) : NULL;
    *problem = "it is damaged";
    if (!feed)
        return NULL;
    struct slice line = slice_between(text.data, feed);
    struct slice body = slice_after(text, line.size + 1);
    uint64_t version = 0;
    char checksum[sizeof(uint64_t) * 2 + 1];
    (void)snprintf(checksum, sizeof checksum, CHECKSUM_FORMAT,
                   (uint64_t)XXH3_64bits(body.data, body.size));
    if (!slice_equal(slice_next_word(&line), SLICE(NAME)))
        *problem = "it is not a state of mcring";
    else if (slice_to_number(slice_next_word(&line), UINT64_MAX, &version) &&
             version > STATE_VERSION)
        *problem = "a newer release of mcring wrote it";
    else if (version > 0 && slice_equal(slice_next_word(&line), slice_of(checksum)))
        return json_loadb(body.data, body.size, 0, NULL);
    return NULL;
}
