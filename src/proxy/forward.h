/* Starts a client's request on its servers, whichever protocol it came in. The worker's thread
 * only. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

struct client;
struct request;

enum step {
    STEP_DONE,
    STEP_NEEDS_INPUT,
    STEP_HELD, /* nothing has started; offer the same request again */
    STEP_ENDED,
};

/* Sends a request with one key to the key's server. See struct slot for the last two arguments. */
enum step forward_key(struct client *client, const struct request *request, bool ends_get,
                      const char *verdict);
/* Prepares for a key that comes next, so that routing it need not wait for memory. */
void forward_expect(const struct client *client, struct slice key);
/* Sends a flush_all to every server, once the client's earlier requests have finished. */
enum step forward_flush(struct client *client, const struct request *request);
