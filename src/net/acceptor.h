/* A listening socket on a loop. The loop's thread only. */
#pragma once

#include <stdbool.h>

struct acceptor;
struct loop;
struct socket_address;

/* Listens as socket_listen does, and returns NULL with errno set if that fails. `on_socket` takes
 * each new connection. */
struct acceptor *acceptor_new(struct loop *loop, const struct socket_address *address, int mode,
                              void (*on_socket)(void *context, int socket), void *context);
/* Removes a unix socket's file. With `takes_waiting`, it first accepts those that the kernel has
 * told that they are connected. Freeing NULL does nothing. */
void acceptor_free(struct acceptor *acceptor, bool takes_waiting);
