/* Reads a twemproxy file, and refuses what twemproxy refuses. Any thread. */
#pragma once

#include "config/yaml/node.h"

/* The host is as written, which for IPv6 is with no brackets. A unix socket has port 0. */
struct twemproxy_address {
    char *host;
    unsigned port;
};

struct twemproxy_server {
    struct twemproxy_address address;
    unsigned weight;
    char *label; /* what twemproxy places it by */
    struct position position;
};

struct twemproxy_pool {
    const struct node *node; /* its name, and its directives as written */
    struct twemproxy_listener {
        struct twemproxy_address address;
        unsigned mode; /* 0 if there is none */
    } listener;
    struct twemproxy_servers {
        struct twemproxy_server *items;
        size_t count;
    } servers;
    const char *hash;
    const char *distribution;
    unsigned timeout; /* milliseconds; 0 for none */
    bool is_redis;
    bool ejects_hosts;
    unsigned unused_number; /* for the directives that are only checked */
    bool unused_flag;
};

struct twemproxy {
    struct node root;
    struct twemproxy_pool *pools;
    size_t pool_count;
};

/* False if there was an error. Either way the caller finishes `file`, which starts zeroed and
 * borrows `path`. */
bool twemproxy_load(struct twemproxy *file, const char *path, struct report *report);
void twemproxy_fini(struct twemproxy *file);

/* True if a tree has the look of a twemproxy file, valid or not. */
bool twemproxy_resembles(const struct node *root);
