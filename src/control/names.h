/* The addresses of the servers that are configured by host name. A name is looked up at each load,
 * and every second until it has an address, which it then keeps if a later lookup fails. The
 * control thread only. */
#pragma once

#include <stdbool.h>

struct address;
struct config;
struct loop;
struct names;
struct socket_address;

/* `on_news` runs at the end of a turn in which an answer came or a wait ran out. */
struct names *names_new(struct loop *loop, void (*on_news)(void *context), void *context);
void names_free(struct names *names);

/* Starts to look up the names of a configuration, beside those already known. */
void names_request(struct names *names, const struct config *config);
/* False for up to a second after that, while some name has not had its first answer. */
bool names_are_ready(const struct names *names);
/* Forgets the names of every other configuration. */
void names_keep_only(struct names *names, const struct config *config);

/* Whether an address has changed since the last time this was asked. */
bool names_take_change(struct names *names);
/* For any kind of address. False if it is a name that has not resolved. */
bool names_resolve(const struct names *names, const struct address *server,
                   struct socket_address *resolved);
