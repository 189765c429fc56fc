/* Reads ElastiCache's reply to `config get cluster`. Any thread.
 *
 *     CONFIG cluster 0 <bytes>\r\n<version>\n<host>|<ip>|<port> ...\n\r\nEND\r\n
 */
#pragma once

#include "base/address.h"
#include "base/slice.h"

struct listed_node {
    struct address address; /* its host name in lower case, or else its IP address, and its port */
    struct socket_address ip; /* with port 0; may be empty */
};

/* It starts zeroed. */
struct node_list {
    const char *problem; /* static; if it is set, the rest means nothing */
    uint64_t version;
    struct listed_node *nodes; /* sorted, and at least one */
    size_t count;

    unsigned lines;
    char *text;
    size_t text_size;
};

/* `line` has no ending, and the nodes' may come in pieces. Returns true if it needs another. */
bool node_list_take_line(struct node_list *list, struct slice line);
/* Leaves it zeroed. */
void node_list_fini(struct node_list *list);
