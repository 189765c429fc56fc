/* Every key of the configuration file. Any thread. */
#pragma once

#include "config/setting.h"

#define SCHEMA_DEFAULT_LISTEN "127.0.0.1:11211"

/* The settings of a struct config. */
extern const struct setting schema[];
