/* The listening sockets, which hand new clients to the workers. An address keeps its number for the
 * life of the process, because its clients outlast it. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct config;
struct listeners;
struct log_errors;
struct loop;
struct workers;

struct listeners *listeners_new(struct loop *loop, struct workers *workers);
void listeners_free(struct listeners *listeners);

/* Listens where `config` says, and nowhere else. If one address fails, it logs why, changes nothing
 * and returns false. The workers must get a snapshot from listeners_pools in the same turn. */
bool listeners_apply(struct listeners *listeners, const struct config *config,
                     struct log_errors *errors);
/* The part of that which depends on the servers: leaves descriptors for their connections. */
void listeners_set_limits(struct listeners *listeners, const struct config *config);
/* Hands over the connections that wait to be accepted, and listens no more. */
void listeners_close(struct listeners *listeners);

/* Each listener's pool in `config`, as a snapshot takes them. The caller frees it. */
int *listeners_pools(const struct listeners *listeners, const struct config *config, size_t *count);
