/* Serves the read-only pages of pages.h over HTTP, within fixed limits on a request's size, on a
 * connection's life and on how many are open. The control thread only. */
#pragma once

#include <stdbool.h>

/* The most connections that are open at once. Further ones wait to be accepted. */
#define ADMIN_CLIENTS_MAX 16

struct admin;
struct log_errors;
struct loop;
struct socket_address;
struct status;

/* `gather` makes the status that one page is written from. Nothing is served before
 * admin_listen. */
struct admin *admin_new(struct loop *loop, struct status *(*gather)(void *context), void *context);
void admin_free(struct admin *admin);

/* Listens at `address` alone, or nowhere if it is empty. Open connections are left to finish. On a
 * failure it logs why, changes nothing and returns false. */
bool admin_listen(struct admin *admin, const struct socket_address *address,
                  struct log_errors *errors);
/* The one that it listens on, or -1. */
int admin_socket(const struct admin *admin);
