/* Addresses as sockets take them. No network I/O. Any thread. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Room for the text of any socket_address, with its NUL. */
#define SOCKET_ADDRESS_TEXT_SIZE 128

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t size; /* 0: no address */
};

/* `family` is AF_INET or AF_INET6. */
struct socket_address socket_address_loopback(int family, uint16_t port);
/* A total order, like strcmp. 0 means the same socket. */
int socket_address_compare(const struct socket_address *a, const struct socket_address *b);
/* Writes `1.2.3.4:5`, `[::1]:5` or the path, and returns `text`. */
const char *socket_address_format(const struct socket_address *address,
                                  char text[SOCKET_ADDRESS_TEXT_SIZE]);
/* Where the kernel sends a connection: ::ffff:a.b.c.d is IPv4, and a wildcard is loopback. */
struct socket_address socket_address_destination(const struct socket_address *address);
/* True if connecting to `server` would reach a socket bound to `listener` on this machine. A
 * wildcard listener is reached through loopback and through every interface's address. */
bool socket_address_reaches(const struct socket_address *server,
                            const struct socket_address *listener);
/* True if the two could not both be bound. An IPv6 wildcard does not cover IPv4. */
bool socket_address_overlaps(const struct socket_address *a, const struct socket_address *b);
/* Changes the port of an IP address. */
void socket_address_set_port(struct socket_address *address, uint16_t port);
