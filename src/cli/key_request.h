/* The start that `mcring explain` and `mcring keys` share. Main thread only. */
#pragma once

#include "cli/control_link.h"

/* Checks the key or prefix, and opens the link. Returns as control_link_reach does. */
int key_request_open(struct control_link *link, const char *command,
                     const struct arguments *arguments, const char *key);
/* Sends `request` with --pool and the key. Says why unless the answer starts with the line
 * `expected`. */
bool key_request_ask(struct control_link *link, const char *request,
                     const struct arguments *arguments, const char *key, const char *expected);
