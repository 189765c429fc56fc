/* Addresses as users write them. No network I/O. Any thread. */
#pragma once

#include "base/socket_address.h"

#define ADDRESS_DEFAULT_PORT 11211
#define ADDRESS_HOST_SIZE_MAX 253

enum address_kind {
    ADDRESS_IP,
    ADDRESS_NAME,
    ADDRESS_UNIX,
};

struct address {
    enum address_kind kind;
    char *text;    /* the whole address as written */
    char *host;    /* as written, without brackets or port; a unix socket's path as written */
    uint16_t port; /* 0 for a unix socket */
    bool has_port; /* false if the port is the default because none was written */
    struct socket_address socket; /* empty for a name */
};

/* Reads `host`, `host:port`, `[ipv6]`, `[ipv6]:port` or a path. A relative path is taken from
 * `directory`, or left as it is if that is NULL. Returns NULL, or a static "problem; remedy" and
 * then leaves nothing to free. */
const char *address_init(struct address *address, const char *text, const char *directory);
void address_fini(struct address *address);
