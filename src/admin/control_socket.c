#include "admin/control_socket.h"

#include <stdlib.h>

#include "admin/caller.h"
#include "admin/key_search.h"
#include "admin/viewer.h"
#include "base/alloc.h"
#include "base/log.h"
#include "net/acceptor.h"
#include "net/socket.h"

#define OWNER_ONLY 0600

struct door {
    struct socket_address address; /* empty: none */
    struct acceptor *acceptor;
};

struct control_socket {
    struct callers callers;
    struct door current;
    struct door next;
    bool is_changing; /* to `next` */
};

static void on_socket(void *context, int socket)
{
    struct control_socket *control = context;
    caller_start(&control->callers, socket);
}

static void close_door(struct door *door)
{
    acceptor_free(door->acceptor, false);
    *door = (struct door){0};
}

struct control_socket *control_socket_new(struct loop *loop, struct workers *workers,
                                          const struct status_source *source)
{
    struct control_socket *control = must_calloc(1, sizeof *control);
    control->callers = (struct callers){.loop = loop, .workers = workers, .source = source};
    list_init(&control->callers.all);
    list_init(&control->callers.viewers);
    list_init(&control->callers.searches);
    return control;
}

void control_socket_free(struct control_socket *control)
{
    close_door(&control->current);
    callers_close(&control->callers);
    viewers_free(&control->callers.viewers);
    key_searches_free(&control->callers.searches);
    free(control);
}

bool control_socket_prepare(struct control_socket *control, const struct socket_address *address,
                            struct log_errors *errors)
{
    control->is_changing = socket_address_compare(address, &control->current.address) != 0;
    if (!control->is_changing || address->size == 0)
        return true;
    control->next = (struct door){
        *address, acceptor_new(control->callers.loop, address, OWNER_ONLY, on_socket, control)};
    if (!control->next.acceptor)
        log_error(errors, "cannot open the control socket %s: %s; give `control` another path",
                  address->local.sun_path, socket_listen_problem(address));
    return control->next.acceptor != NULL;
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
    close_door(&control->current);
    callers_close(&control->callers);
    viewers_close(&control->callers.viewers);
}

int control_socket_number(const struct control_socket *control)
{
    return control->current.acceptor ? acceptor_socket(control->current.acceptor) : -1;
}
