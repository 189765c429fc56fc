#include "net/acceptor.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/loop.h"
#include "net/socket.h"

#define ACCEPTS_IN_A_TURN 64
#define ACCEPTS_AT_THE_END 4096
#define PAUSE_AFTER_ERROR (100 * MILLISECOND)

struct acceptor {
    struct socket_address address;
    struct event *event;
    struct event *pause;
    void (*on_socket)(void *context, int socket);
    void *context;
};

static void accept_some(struct acceptor *acceptor, unsigned most)
{
    for (unsigned i = 0; i < most; i++) {
        int socket =
            accept4(event_get_fd(acceptor->event), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED) {
            LOG_LIMITED(LOG_WARNING, "cannot accept a client: %s", strerror(errno));
            event_del(acceptor->event);
            loop_set_timer(acceptor->pause, PAUSE_AFTER_ERROR);
        }
        if (socket < 0)
            return;
        acceptor->on_socket(acceptor->context, socket);
    }
}

static void on_connection(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    accept_some(argument, ACCEPTS_IN_A_TURN);
}

static void on_pause_over(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    loop_watch(((struct acceptor *)argument)->event);
}

void acceptor_inherit(struct loop *loop, int socket, bool is_wanted)
{
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    if (is_wanted) {
        loop->inherited = must_grow(loop->inherited, loop->inherited_count, sizeof socket);
        loop->inherited[loop->inherited_count++] = socket;
        return;
    }
    struct socket_address address = socket_own_address(socket);
    if (address.any.sa_family == AF_UNIX)
        unlink(address.local.sun_path);
    close(socket);
}

int acceptor_listen(struct loop *loop, const struct socket_address *address, int mode)
{
    for (size_t i = 0; i < loop->inherited_count; i++) {
        int socket = loop->inherited[i];
        struct socket_address own = socket_own_address(socket);
        if (socket_address_compare(&own, address) != 0)
            continue;
        loop->inherited[i] = loop->inherited[--loop->inherited_count];
        if (address->any.sa_family == AF_UNIX && mode >= 0)
            chmod(address->local.sun_path, (mode_t)mode);
        return socket;
    }
    return socket_listen(address, mode);
}

int acceptor_socket(const struct acceptor *acceptor)
{
    return event_get_fd(acceptor->event);
}

void acceptor_set_paused(struct acceptor *acceptor, bool is_paused)
{
    evtimer_del(acceptor->pause);
    if (is_paused)
        event_del(acceptor->event);
    else
        loop_watch(acceptor->event);
}

struct acceptor *acceptor_new(struct loop *loop, const struct socket_address *address, int mode,
                              void (*on_socket)(void *context, int socket), void *context)
{
    int socket = acceptor_listen(loop, address, mode);
    if (socket < 0)
        return NULL;
    struct acceptor *acceptor = must_calloc(1, sizeof *acceptor);
    *acceptor = (struct acceptor){
        .address = *address,
        .event = must(event_new(loop->base, socket, EV_READ | EV_PERSIST, on_connection, acceptor)),
        .pause = must(evtimer_new(loop->base, on_pause_over, acceptor)),
        .on_socket = on_socket,
        .context = context,
    };
    loop_watch(acceptor->event);
    return acceptor;
}

void acceptor_free(struct acceptor *acceptor, bool takes_waiting)
{
    if (!acceptor)
        return;
    if (acceptor->address.any.sa_family == AF_UNIX)
        unlink(acceptor->address.local.sun_path);
    if (takes_waiting)
        accept_some(acceptor, ACCEPTS_AT_THE_END);
    int socket = event_get_fd(acceptor->event);
    event_free(acceptor->event);
    event_free(acceptor->pause);
    close(socket);
    free(acceptor);
}
