/* The ways in which a server's connection ends.
 *
 * A write that has timed out may still wait in the server's socket, and run after a newer one. So a
 * connection that is given up with such writes stays open, as an orphan, until the server has
 * answered them or closed it. The router's thread only. */
#pragma once

#include "route/tally.h"

struct backend;
struct connection;

/* Whose fault an errno is. */
enum fault closing_fault_of(int error);
/* Counts a fault, and tells the backend's owner. */
void closing_report(struct backend *backend, enum fault fault, const char *reason);

/* Resets the socket and fails the calls. The end of the turn frees the connection. */
void closing_hang_up(struct connection *connection);
/* Nobody waits for any of its calls now. It is orphaned or hung up. */
void closing_give_up(struct connection *connection);
/* Fails its calls at once, and gives it up. */
void closing_fail_calls(struct connection *connection);

/* These report the fault, and end the connection in the way that suits it. */
void closing_drop(struct connection *connection, enum fault fault, const char *reason);
void closing_drop_for_error(struct connection *connection);

/* For an orphan whose timer has fired. */
void closing_review_orphan(struct connection *connection);
