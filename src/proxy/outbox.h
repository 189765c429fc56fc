/* Prints a connection's requests, and queues their calls in the order that the server will see.
 * Gets wait in the fuse, and are in no queue, until their line is closed. The router's thread only.
 */
#pragma once

#include <stdbool.h>

struct call;
struct connection;
struct request;

/* Returns false, and leaves `call` in no queue, when out of memory. */
bool outbox_add(struct connection *connection, struct call *call, const struct request *request);
/* Writes the fused gets, and queues their calls even if the stream has failed. */
void outbox_close_line(struct connection *connection);
