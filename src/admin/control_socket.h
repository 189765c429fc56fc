/* The unix socket of the setting `control`, through which `mcring top` gets samples of the keys.
 * The control thread only.
 *
 * A connection carries one request: a line of CONTROL_SOCKET_REQUEST and a number of milliseconds.
 * The workers sample for that long, unless the viewer leaves first. The answer is a line of
 * CONTROL_SOCKET_ANSWER and then each worker's `struct picks`, cut off after its last pick; or else
 * a line of CONTROL_SOCKET_REFUSAL and the reason. */
#pragma once

#include <stdbool.h>

struct control_socket;
struct log_errors;
struct loop;
struct socket_address;
struct workers;

#define CONTROL_SOCKET_REQUEST "top/1 "
#define CONTROL_SOCKET_ANSWER "workers "
#define CONTROL_SOCKET_REFUSAL "refused "
#define CONTROL_SOCKET_SECONDS_MAX 60

struct control_socket *control_socket_new(struct loop *loop, struct workers *workers);
/* Only after workers_stop, since a worker may hold one of its samplers. */
void control_socket_free(struct control_socket *control);

/* Opens `address`, unless it is empty or open already. If that fails, it logs why and returns
 * false. Either way, control_socket_conclude has to follow in the same turn. */
bool control_socket_prepare(struct control_socket *control, const struct socket_address *address,
                            struct log_errors *errors);
/* Moves to the prepared address, or else forgets it. Viewers of an address that goes are closed. */
void control_socket_conclude(struct control_socket *control, bool applies);
/* Removes the socket, and closes its viewers. */
void control_socket_close(struct control_socket *control);
