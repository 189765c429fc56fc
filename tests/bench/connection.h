/* One client connection, which checks every byte that it receives. A wrong reply or a failed socket
 * ends the program with a message. Main thread. */
#pragma once

#include "latencies.h"
#include "traffic.h"

struct connection;

/* What has been answered. */
struct totals {
    uint64_t keys;
    struct latencies latencies;
    struct latencies lateness; /* in an open loop, from when requests were due until they left */
};

/* Connects to 127.0.0.1. It will have at most `depth_max` requests in flight. */
struct connection *connection_new(uint16_t port, unsigned depth_max, size_t request_size_max);
/* Before the first request. It accepts any certificate. */
void connection_start_tls(struct connection *connection);
void connection_free(struct connection *connection);

int connection_socket(const struct connection *connection);
unsigned connection_in_flight(const struct connection *connection);

/* The request's latency counts from `now`. */
void connection_queue(struct connection *connection, const struct request *request, int64_t now);
/* Sends all that is queued, in one call that waits for room in the socket. */
void connection_flush(struct connection *connection);
/* Sends what the socket has room for, without TLS. The rest stays queued. */
void connection_try_flush(struct connection *connection);
/* Reads once from a readable socket, and adds the requests that this completes to `totals`. */
void connection_receive(struct connection *connection, struct totals *totals);
