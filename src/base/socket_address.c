#include "base/socket_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"

struct socket_address socket_address_loopback(int family, uint16_t port)
{
    if (family == AF_INET)
        return (struct socket_address){
            .ipv4 = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}},
            .size = sizeof(struct sockaddr_in)};
    return (struct socket_address){
        .ipv6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT},
        .size = sizeof(struct sockaddr_in6)};
}

static int family_of(const struct socket_address *address)
{
    return address->size > 0 ? address->any.sa_family : AF_UNSPEC;
}

static bool is_ip(const struct socket_address *address)
{
    return family_of(address) == AF_INET || family_of(address) == AF_INET6;
}

static uint16_t port_of(const struct socket_address *address)
{
    return ntohs(family_of(address) == AF_INET ? address->ipv4.sin_port : address->ipv6.sin6_port);
}

void socket_address_set_port(struct socket_address *address, uint16_t port)
{
    if (family_of(address) == AF_INET)
        address->ipv4.sin_port = htons(port);
    else
        address->ipv6.sin6_port = htons(port);
}

int socket_address_compare(const struct socket_address *a, const struct socket_address *b)
{
    int order = family_of(a) - family_of(b);
    if (order != 0 || family_of(a) == AF_UNSPEC)
        return order;
    if (family_of(a) == AF_UNIX)
        return strncmp(a->local.sun_path, b->local.sun_path, sizeof a->local.sun_path);
    if (family_of(a) == AF_INET) {
        order = memcmp(&a->ipv4.sin_addr, &b->ipv4.sin_addr, sizeof a->ipv4.sin_addr);
    } else {
        order = memcmp(&a->ipv6.sin6_addr, &b->ipv6.sin6_addr, sizeof a->ipv6.sin6_addr);
        if (order == 0 && a->ipv6.sin6_scope_id != b->ipv6.sin6_scope_id)
            order = a->ipv6.sin6_scope_id < b->ipv6.sin6_scope_id ? -1 : 1;
    }
    return order != 0 ? order : port_of(a) - port_of(b);
}

const char *socket_address_format(const struct socket_address *address,
                                  char text[SOCKET_ADDRESS_TEXT_SIZE])
{
    char host[INET6_ADDRSTRLEN + IFNAMSIZ] = "";
    if (is_ip(address)) {
        getnameinfo(&address->any, address->size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
        snprintf(text, SOCKET_ADDRESS_TEXT_SIZE,
                 family_of(address) == AF_INET ? "%s:%u" : "[%s]:%u", host, port_of(address));
    } else {
        /* The peer of an accepted unix socket has a family and no path. */
        size_t start = offsetof(struct sockaddr_un, sun_path);
        int size = address->size > start ? (int)(address->size - start) : 0;
        snprintf(text, SOCKET_ADDRESS_TEXT_SIZE, "%.*s", size, address->local.sun_path);
    }
    return text;
}

static bool is_wildcard(const struct socket_address *address)
{
    if (family_of(address) == AF_INET)
        return address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
    return family_of(address) == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

static bool is_loopback(const struct socket_address *address)
{
    if (family_of(address) == AF_INET)
        return ntohl(address->ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
}

static bool is_of_an_interface(const struct socket_address *address)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != family_of(address))
            continue;
        struct socket_address own = {.size = address->size};
        memcpy(&own.ipv6, each->ifa_addr, own.size);
        socket_address_set_port(&own, port_of(address));
        found = socket_address_compare(&own, address) == 0;
    }
    freeifaddrs(interfaces);
    return found;
}

static bool stat_directory(const char *path, struct stat *status)
{
    char *directory = must_format("%.*s.", (int)(basename(path) - path), path);
    bool exists = stat(directory, status) == 0;
    free(directory);
    return exists;
}

/* Two paths can name one socket, as /run/x and /var/run/x do, before it exists. */
static bool is_same_socket(const struct socket_address *a, const struct socket_address *b)
{
    if (family_of(a) != AF_UNIX || family_of(b) != AF_UNIX || socket_address_compare(a, b) == 0)
        return socket_address_compare(a, b) == 0;
    struct stat first;
    struct stat second;
    return strcmp(basename(a->local.sun_path), basename(b->local.sun_path)) == 0 &&
           stat_directory(a->local.sun_path, &first) &&
           stat_directory(b->local.sun_path, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_same_port(const struct socket_address *a, const struct socket_address *b)
{
    return is_ip(a) && family_of(a) == family_of(b) && port_of(a) == port_of(b);
}

struct socket_address socket_address_destination(const struct socket_address *address)
{
    struct socket_address to = *address;
    if (family_of(address) == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr)) {
        to.ipv4 = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = address->ipv6.sin6_port,
                                       .sin_addr = {address->ipv6.sin6_addr.s6_addr32[3]}};
        to.size = sizeof to.ipv4;
    }
    return is_wildcard(&to) ? socket_address_loopback(family_of(&to), port_of(&to)) : to;
}

bool socket_address_reaches(const struct socket_address *server,
                            const struct socket_address *listener)
{
    struct socket_address to = socket_address_destination(server);
    if (is_wildcard(listener))
        return is_same_port(&to, listener) && (is_loopback(&to) || is_of_an_interface(&to));
    return to.size > 0 && is_same_socket(&to, listener);
}

bool socket_address_overlaps(const struct socket_address *a, const struct socket_address *b)
{
    if (is_wildcard(a) || is_wildcard(b))
        return is_same_port(a, b);
    return a->size > 0 && is_same_socket(a, b);
}
