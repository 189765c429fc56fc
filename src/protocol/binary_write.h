/* Prints binary responses, in the words of memcached 1.6.18. Each function returns the end of what
 * it wrote, which is nothing if a quiet command hides the response. Any thread. */
#pragma once

#include "protocol/request.h"

struct reply;

/* Room for a response, without an item's value. */
#define BINARY_WRITE_MAX (sizeof(struct binary_header) + 4 + KEY_SIZE_MAX)

/* A success that carries no item. */
char *binary_write_text(char *to, struct binary_echo echo, struct slice key, struct slice text);
char *binary_write_error(char *to, struct binary_echo echo, enum binary_status status);

/* The response that means the same as a server's reply to the request for `key`. `value` is to be
 * sent after it. An error in reply to a read becomes a miss. */
char *binary_write_reply(char *to, struct binary_echo echo, struct slice key,
                         const struct reply *reply, struct slice *value);

/* A response for each STAT line, and the empty one that ends them. */
#define BINARY_STATS_SIZE(text_size) (4 * (text_size) + sizeof(struct binary_header))
char *binary_write_stats(char *to, struct binary_echo echo, struct slice lines);
