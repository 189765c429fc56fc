/* What all members have to agree on to place keys alike: pools, routes, placements, stand-ins and
 * the servers' resolved addresses. Every other setting stays each member's own. The control thread
 * only. */
#pragma once

#include "cluster/document.h"
#include "state/saved_outline.h"

struct address;

/* `address` starts as the one that the cluster has for that server, or as empty, and is kept if it
 * is as good as any. Returns false if there is none. */
typedef bool layout_resolver(void *context, const struct address *server,
                             struct socket_address *address);

/* `agreed` is the cluster's present layout, or NULL. */
json_t *layout_write(const struct config *config, const json_t *agreed, layout_resolver *resolve,
                     void *context);
/* Never 0. */
int64_t layout_digest(const json_t *layout);

/* A ring set with the layout's pools, and with all other settings of `own`. The reader's donor is
 * set for it. NULL if the layout makes no sense. */
struct ring_set *layout_open(const json_t *layout, const struct ring_set *own,
                             struct saved_map_reader *reader);

json_t *layout_pool(const json_t *layout, size_t pool);
size_t layout_pool_count(const json_t *layout);
size_t layout_server_count(const json_t *layout, size_t pool);
/* The resolved address of a server, as the state names it, or NULL. */
const char *layout_address_at(const json_t *layout, size_t pool, size_t server);
const char *layout_address_of(const json_t *layout, const struct address *server);
/* `text` may be NULL. */
bool layout_parse_address(const char *text, struct socket_address *address);

/* Visits each `address` that a pool has. */
#define LAYOUT_EACH(layout, pool, address)                                                         \
    for (size_t at_ = 0; at_ < layout_server_count(layout, pool); at_++)                           \
        for (const char *(address) = layout_address_at(layout, pool, at_); address;                \
             (address) = NULL)
