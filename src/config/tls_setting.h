/* The `tls` of a listener and of a pool, which fill a struct config_tls. Any thread. */
#pragma once

#include "config/setting.h"

struct config;

extern const struct setting_type listener_tls_setting;
extern const struct setting_type pool_tls_setting;

/* The rules between a pool's `tls` and the servers of all pools. */
void tls_check_servers(const struct config *config, const struct node *pools,
                       struct report *report);
