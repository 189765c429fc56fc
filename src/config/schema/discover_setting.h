/* A server's `discover`, `discover_srv` and `discover_elasticache`, which stand in place of its
 * `address`. Any thread. */
#pragma once

#include "config/schema/setting.h"

/* Each fills the `discovery` of a struct config_server, and the `address` beside it. */
extern const struct setting_type discover_setting;
extern const struct setting_type discover_srv_setting;
extern const struct setting_type discover_elasticache_setting;
