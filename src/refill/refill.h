/* Refills the servers of one pool at a time that lack keys, from its other zones. The proxy that
 * claims the first of them does all the work. The control thread only. */
#pragma once

#include "refill/members.h"

struct refill;

/* `members` is the roster's. `news` has the roster attend to them, and then call refill_review. */
struct refill *refill_new(struct router *router, const struct members *members, struct task *news);
/* After the router has stopped. */
void refill_free(struct refill *refill);

/* Only while no change of snapshot is under way. */
void refill_review(struct refill *refill);

struct refill_totals {
    uint64_t refills; /* of servers, that this proxy has finished */
    uint64_t gaps;    /* those among them that could not list every source */
    uint64_t keys;
    uint64_t keys_without_room;
};

struct refill_totals refill_totals(const struct refill *refill);
