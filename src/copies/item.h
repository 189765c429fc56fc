/* Reads an item whole from one server, and words the request that stores it on another. Any thread.
 */
#pragma once

#include "protocol/request.h"

struct reply;

/* It does not count as a use of the item. */
void item_request_fetch(struct request *request, struct slice key);
/* `item` is a hit in reply to that. The request is a set, until its caller adds a mode or a CAS
 * number. Returns false for an item that is about to expire, or whose state no request can set: one
 * that is marked stale, or that a client has won the right to fill. `flush_due` is that of the
 * server that it was fetched from, since the one with `abilities`, which gets it, may not have been
 * there for a delayed flush_all. */
bool item_request_store(struct request *request, struct slice key, const struct reply *item,
                        int64_t flush_due, unsigned abilities);

#define ITEM_ENDLESS (-1)
/* In seconds, or ITEM_ENDLESS. It is 0 if the reply does not say. */
int64_t item_lifetime(const struct reply *item);
/* Whether it has no more than a second to live. */
bool item_is_expiring(const struct reply *item, int64_t flush_due);

/* Whether it is marked stale, or some reader has won the right to fill it. */
bool item_awaits_refill(const struct reply *item);
/* Whether this fetch has won that right, which belongs to a client. `reply` may be NULL. */
bool item_is_won(const struct reply *reply);
/* Marks the item stale again, which offers the right to the next reader. A server that cannot do
 * that by CAS number drops the item instead, since nobody would ever refill it. */
void item_request_give_back(struct request *request, struct slice key, const struct reply *item);
