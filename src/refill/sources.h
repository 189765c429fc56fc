/* Which servers a refill has to list, and in what order. The control thread only. */
#pragma once

#include "refill/members.h"

struct snapshot;

/* A key on its way from an earlier owner is added at its home before it is deleted, so one of two
 * listings in this order has it. */
enum source_round {
    ROUND_TARGETS = 1, /* for the old items that they may have come back with */
    ROUND_EARLIER_OWNERS = 2,
    ROUND_OWNERS = 4,
};

struct source_question {
    const struct snapshot *snapshot;
    const struct members *members;
    unsigned first;        /* the pool's first zone */
    unsigned target_zones; /* a bit for each zone that has a server to refill */
    uint64_t claim;        /* of those servers */
    const uint8_t *listed; /* by endpoint: the rounds in which it has been listed; or NULL */
};

struct source_survey {
    int next; /* or SERVER_MAP_NO_ENDPOINT */
    enum source_round round;
    unsigned done;
    unsigned total;
    const char *missing; /* a server that cannot be listed now, or NULL; it lasts for the turn */
    const char *cause;
    bool may_come; /* one such may yet become a source */
};

struct source_survey sources_survey(const struct source_question *question);
/* It changes when the keys of a pool get other servers. */
uint64_t sources_fingerprint(const struct snapshot *snapshot, unsigned first);
