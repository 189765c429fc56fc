/* Opens non-blocking sockets. Each function returns -1 and sets errno on failure. Any thread. */
#pragma once

#include "base/address.h"

/* The connection may still be under way: a failure then shows in the first read or write. */
int socket_connect(const struct socket_address *address);
/* Gives a TCP socket that a library has opened the options of our own, close-on-exec among them. */
void socket_adopt(int socket);

/* A unix socket's file gets `mode`, unless that is -1, and replaces one that nobody listens on. */
int socket_listen(const struct socket_address *address, int mode);
/* For the log: why socket_listen has just failed. Reads errno. */
const char *socket_listen_problem(const struct socket_address *address);

/* For the log: who is at the other end or, for a unix socket, its path. It may use `text`. */
const char *socket_peer(int socket, char text[SOCKET_ADDRESS_TEXT_SIZE]);

/* Closes with a reset, so that bytes which have not left this machine never will. */
void socket_abort(int socket);
/* What it is bound to. Empty if it is no socket. */
struct socket_address socket_own_address(int socket);
