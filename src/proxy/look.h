/* The steps that find a key on the other servers of its destination, and leave it there. The
 * router's thread only. */
#pragma once

#include "proxy/errand.h"

struct looker {
    struct errand errand;
    unsigned other;    /* of the destination: the one that is being asked */
    bool is_for_write; /* a server that cannot say then gets the key in its journal */
    errand_step *after_looking;
};

/* `then` runs with look_source at the first server that has a usable copy. */
void look_elsewhere(struct looker *looker, errand_step *then);

/* The server that is being asked, or VIEW_NO_ENDPOINT after the last. */
int look_source(const struct looker *looker);
/* Advances `other` to a server that is readable and whose journal does not condemn the key, and
 * returns look_source. Its reply has to pass errand_trusts and errand_finds_old. */
int look_next_source(struct looker *looker);
