/* The `tls` of a listener and of a pool, which fill a struct config_tls. Any thread. */
#pragma once

#include "config/schema/setting.h"

extern const struct setting_type listener_tls_setting;
extern const struct setting_type pool_tls_setting;
