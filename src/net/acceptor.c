#include "net/acceptor.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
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

struct acceptor *acceptor_new(struct loop *loop, const struct socket_address *address, int mode,
                              void (*on_socket)(void *context, int socket), void *context)
{
    int socket = socket_listen(address, mode);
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
