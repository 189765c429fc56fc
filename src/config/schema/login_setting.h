/* A `login`, which fills a struct config_login. No message of it quotes what may be a password. Any
 * thread. */
#pragma once

#include "config/schema/setting.h"

struct config_login;

extern const struct setting_type login_setting;

/* These two are for any mapping with a password. The first returns true after an error. */
bool login_refuse_unknown_keys(const struct setting *known, const struct node *mapping,
                               struct report *report);
/* Loads `password_file`. Returns false, with no error, if the mapping names no password. */
bool login_complete(struct config_login *login, const struct node *node, struct report *report);
