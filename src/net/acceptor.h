/* A listening socket on a loop. The loop's thread only. */
#pragma once

#include <stdbool.h>

struct acceptor;
struct loop;
struct socket_address;

/* Takes a listening socket of the program that this one has replaced. It is closed unless it
 * `is_wanted`. */
void acceptor_inherit(struct loop *loop, int socket, bool is_wanted);
/* That socket, if it has this address, and otherwise as socket_listen. */
int acceptor_listen(struct loop *loop, const struct socket_address *address, int mode);

/* Listens in that way, and returns NULL with errno set if that fails. `on_socket` takes
 * each new connection. */
struct acceptor *acceptor_new(struct loop *loop, const struct socket_address *address, int mode,
                              void (*on_socket)(void *context, int socket), void *context);
int acceptor_socket(const struct acceptor *acceptor);
/* While it is paused, the kernel keeps new connections waiting. */
void acceptor_set_paused(struct acceptor *acceptor, bool is_paused);
/* Removes a unix socket's file. With `takes_waiting`, it first accepts those that the kernel has
 * told that they are connected. Freeing NULL does nothing. */
void acceptor_free(struct acceptor *acceptor, bool takes_waiting);
