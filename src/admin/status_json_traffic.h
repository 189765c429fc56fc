/* The counts of requests in /status.json. The control thread only. */
#pragma once

#include <jansson.h>

struct pool_stats;
struct server_stats;
struct status;

json_t *status_json_server_traffic(const struct server_stats *stats);
/* These two count each key once, as its client saw it. */
json_t *status_json_pool_traffic(const struct pool_stats *stats);
json_t *status_json_traffic(const struct status *status);
/* What the proxy itself has turned away, by cause. */
json_t *status_json_refused(const struct status *status);
