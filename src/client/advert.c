#include "client/advert.h"

#include <netdb.h>
#include <stdio.h>

#include "config/config.h"

#define ERROR_NO_ADDRESS "SERVER_ERROR this listener has no host and port; set its advertise\r\n"

static const struct address *find_advertised(const struct config *config,
                                             const struct socket_address *local)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        if (listener->advertise.text && socket_address_overlaps(&listener->address.socket, local))
            return &listener->advertise;
    }
    return NULL;
}

/* A name goes in the IP address's field too, as some clients connect to that even if it is empty.
 */
static void write_node(char text[ADVERT_SIZE_MAX], const char *host, unsigned port)
{
    char body[2 * ADDRESS_HOST_SIZE_MAX + 32];
    int size = snprintf(body, sizeof body, "1\n%s|%s|%u\n", host, host, port);
    (void)snprintf(text, ADVERT_SIZE_MAX, "CONFIG cluster 0 %d\r\n%s\r\nEND\r\n", size, body);
}

void advert_write(char text[ADVERT_SIZE_MAX], const struct config *config, int socket)
{
    struct socket_address local = {.size = sizeof local.local};
    bool is_known = getsockname(socket, &local.any, &local.size) == 0;
    const struct address *advertised = is_known ? find_advertised(config, &local) : NULL;
    char host[SOCKET_ADDRESS_TEXT_SIZE];
    if (advertised)
        write_node(text, advertised->host, advertised->port);
    else if (is_known && local.any.sa_family != AF_UNIX &&
             getnameinfo(&local.any, local.size, host, sizeof host, NULL, 0, NI_NUMERICHOST) == 0)
        write_node(
            text, host,
            ntohs(local.any.sa_family == AF_INET ? local.ipv4.sin_port : local.ipv6.sin6_port));
    else
        (void)snprintf(text, ADVERT_SIZE_MAX, ERROR_NO_ADDRESS);
}
