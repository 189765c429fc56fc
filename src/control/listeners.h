/* The listening sockets, which hand new clients to the workers. An address keeps its number for the
 * life of the process, because its clients outlast it. The control thread only. */
#pragma once

#include <jansson.h>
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
 * and returns false. The workers must get a snapshot from listeners_pools in the same turn.
 * Without `is_all_or_none`, it goes on without those that it cannot open. */
bool listeners_apply(struct listeners *listeners, const struct config *config, bool is_all_or_none,
                     struct log_errors *errors);
/* The part of that which depends on the servers: leaves descriptors for their connections. */
void listeners_set_limits(struct listeners *listeners, const struct config *config);
/* Hands over the connections that wait to be accepted, and listens no more. */
void listeners_close(struct listeners *listeners);

/* Each listener's pool in `config`, as a snapshot takes them. The caller frees it. */
int *listeners_pools(const struct listeners *listeners, const struct config *config, size_t *count);
/* The same for the name of each one's user, or NULL. The names are borrowed. */
const char **listeners_users(const struct listeners *listeners);

/* New clients wait in the kernel until listeners_resume. */
void listeners_pause(struct listeners *listeners, bool is_only_tls);
void listeners_resume(struct listeners *listeners);
/* An array of the sockets that listen. */
json_t *listeners_sockets(const struct listeners *listeners);

/* Each listener that there has been, in the order of their numbers, for a saved state. */
json_t *listeners_save(const struct listeners *listeners);
/* Before the first listeners_apply. Returns false if it makes no sense. */
bool listeners_restore(struct listeners *listeners, const json_t *saved);
bool listeners_saved_overlap(const json_t *saved, const struct config *config);
