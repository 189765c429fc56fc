/* As much of a configuration as says where it put keys, for keeping after the rest has been freed.
 * Any thread. */
#pragma once

#include <stdbool.h>

struct config;

/* A copy with the routes, and every pool's name and plain values, at the same indexes. Only the
 * pools that `is_kept` marks have servers. It leaves out the listeners, all TLS, the servers of
 * `previous`, the name of a spare pool and each server's `found_by`. */
struct config *config_outline_new(const struct config *config, const bool *is_kept);
void config_outline_free(struct config *outline);
