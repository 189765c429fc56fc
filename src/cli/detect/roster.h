/* The ways in which clients may have written a pool's servers. Main thread only. */
#pragma once

#include "cli/detect/sample.h"

struct roster {
    const char *remark;            /* how it differs from the user's list; NULL if it does not */
    struct config_server *servers; /* in the user's order */
    size_t count;
    bool numbered; /* a server's name belongs to its position, and stays there if it moves */
};

/* The user's list, then each rewriting that changes it. Every address reaches the same server. */
struct roster *roster_new_all(const struct sample *sample, size_t *count);
void roster_free_all(struct roster *rosters, size_t count);

/* The server at `position`, where `order` gives each position's index in the user's list. */
struct placement_server roster_server(const struct roster *roster, const unsigned *order,
                                      size_t position);
