/* Keeps a client's miss back while another client refills the key, for `miss_wait`. Replies go out
 * in order, so a miss is looked at only when one is first in line. The worker's thread only. */
#pragma once

#include "client/host.h"

struct miss_wait;

/* For the slot of a repeatable read, in place of reply_queue_fill. */
void miss_wait_fill(struct pool_request *request, const struct reply *reply);

/* Lets the client have the misses at the front, or takes their reads back, or has the client's
 * stream woken when it is worth asking again. `*wait` starts as NULL. */
void miss_wait_review(struct miss_wait **wait, struct client_host *host, struct reply_queue *queue);
/* Leaves NULL. */
void miss_wait_free(struct miss_wait **wait);

/* After a store of the key has succeeded. */
void miss_wait_note_store(struct client_host *host, int listener, struct slice key);
