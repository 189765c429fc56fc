/* Follows clients' requests to their ends, for the two settings that depend on what is written:
 * `hot_key_ttl` and `miss_wait`. The worker's thread only. */
#pragma once

#include "client/host.h"

/* After a new snapshot. Once a pool has had either setting, the host `watches_keys` for good, since
 * other threads may be behind. Returns true if it has just begun to keep copies, and then
 * key_watch_adopt has to see each client. */
bool key_watch_review(struct client_host *host);
/* Watches the client's writes that are under way already. */
void key_watch_adopt(struct client_host *host, struct reply_queue *queue);

/* These go just before a slot's request is sent. */
void key_watch_start(struct client_host *host, struct slot *slot, unsigned pool,
                     const struct request *request);
void key_watch_flush(struct client_host *host, struct slot *slot);
