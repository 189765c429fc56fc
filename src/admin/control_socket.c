#include "admin/control_socket.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "admin/viewer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/loop.h"
#include "net/socket.h"

#define OWNER_ONLY 0600
#define PAUSE_AFTER_ERROR (100 * MILLISECOND)

struct door {
    struct socket_address address; /* empty: none */
    struct event *event;
};

struct control_socket {
    struct loop *loop;
    struct crew *crew;
    struct door current;
    struct door next;
    bool is_changing; /* to `next` */
    struct event *pause;
    struct list viewers;
};

static void on_connection(evutil_socket_t listener, short events, void *argument)
{
    (void)events;
    struct control_socket *control = argument;
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        viewer_start(&control->viewers, control->loop, control->crew, socket);
    } else if (errno != EAGAIN) {
        LOG_LIMITED(LOG_WARNING, "cannot accept on the control socket: %s", strerror(errno));
        event_del(control->current.event);
        loop_set_timer(control->pause, PAUSE_AFTER_ERROR);
    }
}

static void on_pause_over(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    event_add(((struct control_socket *)argument)->current.event, NULL);
}

static void close_door(struct door *door)
{
    if (door->event) {
        int socket = event_get_fd(door->event);
        unlink(door->address.local.sun_path);
        event_free(door->event);
        close(socket);
    }
    *door = (struct door){0};
}

struct control_socket *control_socket_new(struct loop *loop, struct crew *crew)
{
    struct control_socket *control = must_calloc(1, sizeof *control);
    control->loop = loop;
    control->crew = crew;
    control->pause = must(evtimer_new(loop->base, on_pause_over, control));
    list_init(&control->viewers);
    return control;
}

void control_socket_free(struct control_socket *control)
{
    close_door(&control->current);
    viewers_free(&control->viewers);
    event_free(control->pause);
    free(control);
}

bool control_socket_prepare(struct control_socket *control, const struct socket_address *address)
{
    control->is_changing = socket_address_compare(address, &control->current.address) != 0;
    if (!control->is_changing || address->size == 0)
        return true;
    int socket = socket_listen(address, OWNER_ONLY);
    if (socket < 0) {
        log_line(LOG_ERROR, "cannot open the control socket %s: %s; give `control` another path",
                 address->local.sun_path, socket_listen_problem(address));
        return false;
    }
    control->next.address = *address;
    control->next.event =
        must(event_new(control->loop->base, socket, EV_READ | EV_PERSIST, on_connection, control));
    event_add(control->next.event, NULL);
    return true;
}

void control_socket_conclude(struct control_socket *control, bool applies)
{
    if (applies && control->is_changing) {
        control_socket_close(control);
        control->current = control->next;
        control->next = (struct door){0};
    }
    close_door(&control->next);
}

void control_socket_close(struct control_socket *control)
{
    event_del(control->pause);
    close_door(&control->current);
    viewers_close(&control->viewers);
}
