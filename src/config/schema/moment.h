/* A date and time as RFC 3339 writes it, such as 2027-01-15T18:00:00Z. Any thread. */
#pragma once

#include "config/schema/setting.h"

/* Fills an int64_t with Unix time, in whole seconds. */
extern const struct setting_type moment_setting;
