/* A pool's `failover`: next, none or {pool: NAME}. Any thread. */
#pragma once

#include "config/setting.h"

struct config;

extern const struct setting_type failover_setting; /* struct config_failover */

/* Finds each spare pool by its name, once all pools have been read from `pools`. */
void failover_find_spares(struct config *config, const struct node *pools, struct report *report);
