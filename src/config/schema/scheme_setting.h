/* The type of setting that holds a placement scheme and its options. Any thread. */
#pragma once

#include "config/schema/setting.h"

/* struct placement_options. A misspelt scheme leaves `scheme` NULL. */
extern const struct setting_type scheme_setting;
