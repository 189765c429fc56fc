/* Gets the status of a running proxy. It blocks. Main thread only. */
#pragma once

#include <jansson.h>

#include "cli/control_link.h"

/* Returns the document of /status.json, which the caller takes, or says why not and returns NULL.
 * Its `problems` and `unfinished` are lists of strings. `request` is CONTROL_SOCKET_STATUS or
 * CONTROL_SOCKET_WAIT. */
json_t *status_fetch(struct control_link *link, const char *request, int64_t patience);
/* The same for CONTROL_SOCKET_STATUS, but it waits briefly for a cluster's list of members. */
json_t *status_fetch_with_members(struct control_link *link);
/* Whether the latest answer said that the file on disk has failed to load. */
bool status_fetch_found_rejection(const struct control_link *link);
