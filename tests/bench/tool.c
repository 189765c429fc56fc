#include "tool.h"

#include <err.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "base/slice.h"

uint64_t tool_number(const char *name, const char *text, uint64_t max)
{
    uint64_t number = 0;
    if (!slice_to_number(slice_of(text), max, &number) || number == 0)
        errx(EXIT_USAGE, "%s must be a number from 1 to %" PRIu64 ", not '%s'", name, max, text);
    return number;
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

static int open_socket(void)
{
    const int on = 1;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0)
        err(EXIT_FAILURE, "cannot open a socket");
    return fd;
}

int tool_connect(uint16_t port)
{
    const struct sockaddr_in address = loopback(port);
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    int fd = open_socket();
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        err(EXIT_FAILURE, "cannot connect to 127.0.0.1:%u", port);
    return fd;
}

int tool_listen(uint16_t port)
{
    const struct sockaddr_in address = loopback(port);
    const int on = 1;
    int fd = open_socket();
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        err(EXIT_FAILURE, "cannot listen on 127.0.0.1:%u", port);
    return fd;
}
