/* The members of all zones, from one snapshot to the next. It gives each server the standing that
 * requests go by, and has those that lack keys refilled. The control thread only. */
#pragma once

#include "refill/member.h"

struct refill;
struct roster;
struct snapshot;

struct roster *roster_new(struct router *router);
/* After the router has stopped. */
void roster_free(struct roster *roster);

/* For a snapshot that is about to be installed. `previous` may be NULL. */
void roster_prepare(struct roster *roster, const struct snapshot *snapshot,
                    const struct snapshot *previous);
/* It has settled. */
void roster_settle(struct roster *roster);
/* Reads every mark and notice again at once. */
void roster_hurry(struct roster *roster);

/* NULL unless that zone of the latest snapshot has the endpoint. */
const struct member *roster_find(const struct roster *roster, unsigned pool, int endpoint);
/* Whether the server is known to lack keys in some zone, or to have them all. `otherwise` if
 * neither is. */
bool roster_lacks_keys(const struct roster *roster, int endpoint, bool otherwise);
const struct refill *roster_refill(const struct roster *roster);
