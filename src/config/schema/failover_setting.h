/* A pool's `failover`: next, none or {pool: NAME}. Any thread. */
#pragma once

#include "config/schema/setting.h"

extern const struct setting_type failover_setting; /* struct config_failover */
