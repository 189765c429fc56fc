/* Opens non-blocking sockets. Each function returns -1 and sets errno on failure. Any thread. */
#pragma once

struct socket_address;

/* The connection may still be under way: a failure then shows in the first read or write. */
int socket_connect(const struct socket_address *address);

/* A unix socket's file gets `mode`, unless that is -1, and replaces one that nobody listens on. */
int socket_listen(const struct socket_address *address, int mode);

/* Closes with a reset, so that bytes which have not left this machine never will. */
void socket_abort(int socket);
