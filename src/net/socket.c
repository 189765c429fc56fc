#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel cuts this to net.core.somaxconn. */
#define BACKLOG 65535

static void switch_on(int socket, int level, int option)
{
    int on = 1;
    setsockopt(socket, level, option, &on, sizeof on);
}

/* A peer that has vanished is found in a minute and a half. */
static void keep_alive(int socket)
{
    switch_on(socket, SOL_SOCKET, SO_KEEPALIVE);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &(int){3}, sizeof(int));
}

/* Accepted sockets inherit these options from their listener. */
static int open_socket(const struct socket_address *address)
{
    int result = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (result >= 0 && address->any.sa_family != AF_UNIX) {
        switch_on(result, IPPROTO_TCP, TCP_NODELAY);
        keep_alive(result);
    }
    return result;
}

void socket_adopt(int socket)
{
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
    keep_alive(socket);
}

static int give_up(int socket)
{
    int error = errno;
    close(socket);
    errno = error;
    return -1;
}

int socket_connect(const struct socket_address *address)
{
    int socket = open_socket(address);
    if (socket >= 0 && connect(socket, &address->any, address->size) != 0 && errno != EINPROGRESS)
        return give_up(socket);
    return socket;
}

static void remove_if_abandoned(const struct socket_address *address)
{
    struct stat file;
    if (lstat(address->local.sun_path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return;
    int probe = socket_connect(address);
    if (probe >= 0)
        close(probe);
    else if (errno == ECONNREFUSED)
        unlink(address->local.sun_path);
}

int socket_listen(const struct socket_address *address, int mode)
{
    int family = address->any.sa_family;
    int socket = open_socket(address);
    if (socket < 0)
        return -1;
    if (family == AF_UNIX)
        remove_if_abandoned(address);
    else
        switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
    /* So that 0.0.0.0 and [::] can both be listed. */
    if (family == AF_INET6)
        switch_on(socket, IPPROTO_IPV6, IPV6_V6ONLY);

    /* Nobody can connect before listen, so the mode is never too wide. */
    if (bind(socket, &address->any, address->size) != 0 ||
        (family == AF_UNIX && mode >= 0 && chmod(address->local.sun_path, (mode_t)mode) != 0) ||
        listen(socket, BACKLOG) != 0)
        return give_up(socket);
    return socket;
}

const char *socket_listen_problem(const struct socket_address *address)
{
    int error = errno;
    struct stat file;
    if (error == EADDRINUSE && address->any.sa_family == AF_UNIX &&
        lstat(address->local.sun_path, &file) == 0 && !S_ISSOCK(file.st_mode))
        return "the path exists and is not a socket";
    return strerror(error);
}

const char *socket_peer(int socket, char text[SOCKET_ADDRESS_TEXT_SIZE])
{
    struct socket_address address = {.size = sizeof address.local};
    if (getpeername(socket, &address.any, &address.size) != 0)
        return "(already gone)";
    if (address.any.sa_family == AF_UNIX) {
        address.size = sizeof address.local;
        getsockname(socket, &address.any, &address.size);
    }
    return socket_address_format(&address, text);
}

struct socket_address socket_own_address(int socket)
{
    struct socket_address address = {.size = sizeof address.local};
    return getsockname(socket, &address.any, &address.size) == 0 ? address
                                                                 : (struct socket_address){0};
}

void socket_abort(int socket)
{
    struct linger at_once = {.l_onoff = 1, .l_linger = 0};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(socket);
}
