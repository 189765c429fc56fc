/* Every key of the configuration file. Any thread. */
#pragma once

#include "config/schema/setting.h"

#define SCHEMA_DEFAULT_LISTEN "127.0.0.1:11211"

/* The settings of a struct config. */
extern const struct setting schema[];

struct config;

/* The index of a pool that a setting names, or CONFIG_NO_POOL after an error. */
int schema_find_pool(const struct config *config, const char *name, struct position position,
                     struct report *report);
