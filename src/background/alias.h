/* Finds the other addresses under which the snapshot has a server's memcached, and gives them all
 * one `cache`. Containers that start together have the same pid and start time, so the proof is an
 * item that is stored through one address and read through the other. The control thread only. */
#pragma once

#include "background/probe.h"
#include "protocol/reserved.h"

struct alias_search {
    struct probe *probe;
    probe_ending *then;
    bool has_inherited; /* from an alias whose journal knows which items are old */

    int candidate;
    struct alias_read *read; /* under way on the candidate, or NULL */
    char key[sizeof RESERVED_PREFIX "twin:" + NUMBER_DIGITS_MAX];
    size_t key_size;
};

void alias_search(struct alias_search *search, struct probe *probe, probe_ending *then);
void alias_search_abandon(struct alias_search *search);

/* Whether two servers with this identity are taken for one when there can be no proof. */
bool alias_is_likely(uint64_t identity);
