/* The unix socket of the setting `control`, through which commands ask the running proxy. The
 * control thread only.
 *
 * A request is one line. Any may be answered by a line of CONTROL_SOCKET_REFUSAL and the reason,
 * which ends the connection.
 *
 * `mcring top` sends CONTROL_SOCKET_REQUEST and a number of milliseconds, once on a connection. The
 * workers sample for that long, unless the viewer leaves first. The answer is a line of
 * CONTROL_SOCKET_ANSWER and then each worker's `struct picks`, cut off after its last pick.
 * With CONTROL_SOCKET_CLIENTS in its place, each pick has its client's name for a key.
 *
 * `mcring status` sends CONTROL_SOCKET_STATUS. The answer is two lines: CONTROL_SOCKET_DOCUMENT, or
 * CONTROL_SOCKET_REJECTED if the file on disk has failed to load, and then /status.json.
 *
 * `mcring wait` sends CONTROL_SOCKET_WAIT, which has the same answer, again and again on one
 * connection. The first has every server probed afresh, and is the `asked_at` of all.
 *
 * `mcring proceed` sends CONTROL_SOCKET_PROCEED and the number of the fence that it has shown to
 * the operator, whose word covers no later one. The answer is a line of CONTROL_SOCKET_VOUCHED.
 *
 * The last three are followed by a key or a prefix, a space, and a pool's name or nothing. Each is
 * the last request on its connection.
 *
 * CONTROL_SOCKET_EXPLAIN is answered by a line of CONTROL_SOCKET_EXPLAINED, and one of JSON.
 *
 * CONTROL_SOCKET_KEYS is answered by a line of CONTROL_SOCKET_LISTING, and one with a digest of the
 * routes. Each key then has a line of CONTROL_SOCKET_KEY and its size, and then its bytes.
 * Empty lines show that the proxy is alive.
 * The end is a refusal, or a line of CONTROL_SOCKET_LISTED and one of JSON with the servers that
 * could not be listed.
 *
 * CONTROL_SOCKET_DELETE is answered by a line of CONTROL_SOCKET_SERVING, and one with that digest.
 * The connection is then a client of the listener whose keys were listed, and speaks memcached's
 * protocol. */
#pragma once

#include <stdbool.h>

struct control_socket;
struct log_errors;
struct loop;
struct socket_address;
struct status_source;
struct workers;

#define CONTROL_SOCKET_REQUEST "top/1 "
#define CONTROL_SOCKET_ANSWER "workers "
#define CONTROL_SOCKET_STATUS "status/1"
#define CONTROL_SOCKET_WAIT "wait/1"
#define CONTROL_SOCKET_PROCEED "proceed/1 "
#define CONTROL_SOCKET_CLIENTS "clients/1 "
#define CONTROL_SOCKET_EXPLAIN "explain/1 "
#define CONTROL_SOCKET_EXPLAINED "explained"
#define CONTROL_SOCKET_KEYS "keys/1 "
#define CONTROL_SOCKET_LISTING "listing"
#define CONTROL_SOCKET_KEY "key "
#define CONTROL_SOCKET_LISTED "listed"
#define CONTROL_SOCKET_DELETE "delete/1 "
#define CONTROL_SOCKET_SERVING "serving"
#define CONTROL_SOCKET_VOUCHED "vouched"
#define CONTROL_SOCKET_DOCUMENT "status"
#define CONTROL_SOCKET_REJECTED "status rejected"
#define CONTROL_SOCKET_REFUSAL "refused "
#define CONTROL_SOCKET_SECONDS_MAX 60

struct control_socket *control_socket_new(struct loop *loop, struct workers *workers,
                                          const struct status_source *source);
/* Only after workers_stop, since a worker may hold one of its samplers. */
void control_socket_free(struct control_socket *control);

/* Opens `address`, unless it is empty or open already. If that fails, it logs why and returns
 * false. Either way, control_socket_conclude has to follow in the same turn. */
bool control_socket_prepare(struct control_socket *control, const struct socket_address *address,
                            struct log_errors *errors);
/* Moves to the prepared address, or else forgets it. An address that goes loses its connections. */
void control_socket_conclude(struct control_socket *control, bool applies);
/* Removes the socket, and closes its connections. */
void control_socket_close(struct control_socket *control);
/* The socket that listens, or -1. */
int control_socket_number(const struct control_socket *control);
