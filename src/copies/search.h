/* Finds a key on the other servers of its destination, and leaves it there. The router's thread
 * only. */
#pragma once

#include "copies/key_op.h"

struct search {
    struct machine machine;
    unsigned other; /* of the destination: the one that is being asked */
    int source; /* that server; finally the first with a usable copy, or SERVER_MAP_NO_ENDPOINT */
};

/* An action. For a write, a server that cannot say has the key marked stale. */
int search_others(struct key_op *op, struct search *search, int next);

/* The first of the destination's others, from `*other` on, that is readable and where the key is
 * not marked stale, or SERVER_MAP_NO_ENDPOINT. Its reply has to pass key_op_trusts and
 * key_op_has_read_old. */
int search_next_source(struct key_op *op, unsigned *other);
