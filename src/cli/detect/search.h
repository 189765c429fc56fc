/* Tries every scheme on a sample, with the options in its table. Main thread only. */
#pragma once

#include "cli/detect/match.h"

#define SEARCH_MATCHES_MAX 10

struct search {
    const struct sample *sample;
    struct roster *rosters;
    size_t roster_count;
    size_t tried;
    struct match matches[SEARCH_MATCHES_MAX]; /* the best first; one for a scheme and hash */
    size_t match_count;
};

/* The sample must hold a key, and outlive the search. */
void search_run(struct search *search, const struct sample *sample);
void search_fini(struct search *search);
