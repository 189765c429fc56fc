/* The types of setting that hold an address. Any thread. */
#pragma once

#include "base/address.h"
#include "config/schema/setting.h"

#define ADMIN_PORT 9150

extern const struct setting_type address_to_connect;   /* struct address */
extern const struct setting_type address_to_bind;      /* struct address, with a socket address */
extern const struct setting_type address_to_advertise; /* struct address, and no unix socket */
extern const struct setting_type address_of_dns;     /* struct socket_address; port 53 by default */
extern const struct setting_type address_of_admin;   /* the same, empty for `off`; port 9150 */
extern const struct setting_type address_of_control; /* the same, but a unix socket */

/* NULL, or a problem with the admin pages' address, where address_init's advice would not fit. */
const char *address_find_admin_mistake(const char *text);
/* True for the name that needs no resolver. */
bool address_is_localhost(const struct address *address);
/* The same for every way to write one address. The caller frees it. */
char *address_identify(const struct address *address);
