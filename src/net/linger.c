#include "net/linger.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/loop.h"

#define LINGER_MAX (2 * SECOND)
#define QUIET_PERIOD (50 * MILLISECOND)

struct closing {
    struct list link;
    struct loop *loop;
    int64_t deadline;
    struct event event;
};

static bool holds_bytes(int socket, unsigned long queue)
{
    int size = 0;
    return ioctl(socket, queue, &size) == 0 && size > 0;
}

/* Returns its socket. */
static int detach(struct closing *linger)
{
    int socket = event_get_fd(&linger->event);
    event_del(&linger->event);
    list_remove(&linger->link);
    free(linger);
    return socket;
}

static void linger_free(struct closing *linger)
{
    close(detach(linger));
}

int linger_take(struct list *lingering)
{
    return list_is_empty(lingering) ? -1
                                    : detach(CONTAINER_OF(lingering->next, struct closing, link));
}

static void on_event(evutil_socket_t socket, short events, void *argument)
{
    struct closing *linger = argument;
    bool is_over;
    if (events & EV_READ) {
        ssize_t size = recv(socket, linger->loop->scratch, LOOP_SCRATCH_SIZE, 0);
        is_over = size == 0 || (size < 0 && errno != EAGAIN);
    } else {
        is_over = !holds_bytes(socket, SIOCOUTQ);
    }
    if (is_over || loop_now(linger->loop) >= linger->deadline)
        linger_free(linger);
}

void linger_close(struct loop *loop, struct list *lingering, int socket)
{
    if (!holds_bytes(socket, SIOCINQ) && !holds_bytes(socket, SIOCOUTQ)) {
        close(socket);
        return;
    }
    shutdown(socket, SHUT_WR);
    struct closing *linger = must(malloc(sizeof *linger));
    *linger = (struct closing){.loop = loop, .deadline = loop_now(loop) + LINGER_MAX};
    list_append(lingering, &linger->link);
    event_assign(&linger->event, loop->base, socket, EV_READ | EV_PERSIST, on_event, linger);
    loop_set_timer(&linger->event, QUIET_PERIOD);
}

void linger_abandon(struct list *lingering)
{
    LIST_EACH (link, lingering)
        linger_free(CONTAINER_OF(link, struct closing, link));
}
