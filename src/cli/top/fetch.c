#include "cli/top/fetch.h"

#include <stdio.h>
#include <stdlib.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cli/control_link.h"

#define WORKERS_MAX 1024

static bool read_picks(FILE *answer, struct picks *picks)
{
    if (fread(picks, offsetof(struct picks, all), 1, answer) != 1 ||
        picks->count > SAMPLER_PICKS_MAX ||
        fread(picks->all, sizeof(struct pick), picks->count, answer) != picks->count)
        return false;
    for (size_t i = 0; i < picks->count; i++) {
        if (picks->all[i].key_size > KEY_SIZE_MAX)
            return false;
    }
    return true;
}

/* `line` is the answer's first. */
static struct picks *read_workers(FILE *answer, struct slice line, size_t *count)
{
    struct slice start = SLICE(CONTROL_SOCKET_ANSWER);
    uint64_t workers;
    if (!slice_starts_with(line, start) ||
        !slice_to_number(slice_after(line, start.size), WORKERS_MAX, &workers))
        return NULL;
    struct picks *all = must_calloc(workers, sizeof *all);
    for (*count = 0; *count < workers; ++*count) {
        if (!read_picks(answer, &all[*count])) {
            free(all);
            return NULL;
        }
    }
    return all;
}

struct picks *top_fetch(const struct socket_address *control, int64_t duration, bool names_clients,
                        size_t *count)
{
    struct control_link link;
    if (!control_link_open(&link, control))
        return NULL;
    char *request =
        must_format("%s%d", names_clients ? CONTROL_SOCKET_CLIENTS : CONTROL_SOCKET_REQUEST,
                    (int)(duration / MILLISECOND));
    const char *line = control_link_ask(&link, request, duration + CONTROL_LINK_PATIENCE);
    free(request);
    struct picks *all = read_workers(link.answer, slice_of(line), count);
    if (!all)
        control_link_explain(&link);
    control_link_close(&link);
    return all;
}
