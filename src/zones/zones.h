/* Sends requests to pools with zones. A key's writes wait in a queue, and run in batches under a
 * lock that all threads share, so one proxy gives every zone its writes in the same order. Each
 * router has one of these. Its thread only. */
#pragma once

#include "zones/zone_read.h"

#define ZONES_BUCKETS 1024

struct zones {
    struct router *router;
    struct zone_reads reads;
    struct list queues[ZONES_BUCKETS];
};

void zones_init(struct zones *zones, struct router *router);
/* After router_fini. Fails every request that is left. */
void zones_fini(struct zones *zones);

/* Whether a request for the key has to come here. It does in a pool with zones, and behind the
 * caller's requests from when its pool had some. The key must have been routed. */
bool zones_are_needed(struct zone_key *key, const struct zone_caller *caller);
/* Whether a value may pass through the proxy for it. */
bool zones_may_fetch(const struct zone_key *key, const struct request *request);
/* Whether it may be sent now. If not, `waiter` is run later. */
bool zones_admit(struct zone_key *key, struct task *waiter);
/* Finishes `parent`, perhaps before it returns. Returns what it has put in `parent->held`. */
size_t zones_send(struct zone_key *key, struct zone_caller *caller, struct pool_request *parent,
                  const struct request *request);

/* Gives the key of `report` to each zone that lacks it or is not complete, and deletes a copy that
 * no better zone has. `report` gets REPLY_STORED if it was copied, REPLY_OK if there was no need,
 * REPLY_NOT_STORED if a zone has refused the item, or NULL if a server has failed, perhaps before
 * this returns. */
void zones_fill(struct zones *zones, int listener, struct call *report);
