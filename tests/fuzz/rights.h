/* Users, and what a server may see of each one's requests. It shares no code with src/client. */
#pragma once

#include "model.h"

#define RIGHTS_USERS                                                                               \
    "users: {reader: {password: one, access: read, prefixes: [a, La]},\n"                          \
    "        keeper: {password: two, access: admin, prefixes: [a, La]}}\n"

enum role {
    ROLE_UNCHECKED, /* the file has no users */
    ROLE_STRANGER,
    ROLE_READER,
    ROLE_KEEPER,
    ROLE_COUNT,
};

/* Adds the role's login, if it has one. */
void rights_add_login(struct bytes *output, enum role role, bool is_binary);
/* That all that the client has received starts with that login's success. */
void rights_check_login(struct slice received, enum role role, bool is_binary);
/* That a client in this role may have caused what a server has read. */
void rights_check(const struct model_request *request, enum role role);
