/* The member `pools` of /status.json. The control thread only. */
#pragma once

#include <jansson.h>

struct status;

/* A pool with zones has one entry, with every member that a plain pool has. The caller takes it. */
json_t *status_json_pools(const struct status *status);
