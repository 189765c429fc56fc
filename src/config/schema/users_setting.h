/* `users`, which fills an array of struct config_user. No message of it quotes what may be a
 * password. Any thread. */
#pragma once

#include "config/schema/setting.h"

extern const struct setting_type users_setting;
