/* Finds the other addresses under which the routing has a server's memcached, and gives them all
 * one `cache`. Containers that start together have the same pid and start time, so the proof is an
 * item that is stored through one address and read through the other. The control thread only. */
#pragma once

#include "protocol/reserved.h"
#include "upkeep/probe.h"

struct twin_search {
    struct probe *probe;
    probe_ending *then;
    bool has_inherited; /* from a twin whose journal knows which items are old */

    int candidate;
    struct twin_read *read; /* under way on the candidate, or NULL */
    char key[sizeof RESERVED_PREFIX "twin:" + NUMBER_DIGITS_MAX];
    size_t key_size;
};

void twin_search(struct twin_search *search, struct probe *probe, probe_ending *then);
void twin_search_abandon(struct twin_search *search);

/* Whether two servers with this identity are taken for one when there can be no proof. */
bool twin_is_likely(uint64_t identity);
