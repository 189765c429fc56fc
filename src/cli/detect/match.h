/* One guess at a placement, and how well it explains a sample. Main thread only. */
#pragma once

#include "cli/detect/roster.h"

struct match {
    /* The guess. */
    struct placement_options options;
    const struct roster *roster;
    unsigned *order; /* for roster_server */
    bool reordered;
    int kept;        /* of the user's options: 2 all, 1 the hash tag and prefix, 0 less */
    size_t distinct; /* the sample's keys, as sample_count_distinct counts them for the options */

    /* Its score. */
    double share;    /* of the keys, those that lie where it puts them */
    double chance;   /* the share of an unrelated placement that fills the servers alike */
    bool convincing; /* luck cannot account for the difference */
};

/* Scores a guess that has its options, roster and distinct. Takes the user's order, unless the
 * keys point to a better one. Returns false, with nothing to free, if it cannot be built. */
bool match_score(struct match *match, const struct sample *sample);
void match_fini(struct match *match);

/* The share that the pool explains just as it is written. The sample must hold a key. */
double match_own_share(const struct sample *sample);

/* Like strcmp, with the better first. Of equal scores, the one nearer to what the user wrote is the
 * better, and then the plainer. */
int match_compare(const struct match *a, const struct match *b);
