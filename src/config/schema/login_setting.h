/* A `login`, which fills a struct config_login. No message of it quotes what may be a password. Any
 * thread. */
#pragma once

#include "config/schema/setting.h"

extern const struct setting_type login_setting;
