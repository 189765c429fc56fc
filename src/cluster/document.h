/* The JSON that a cluster keeps in etcd: its state, and its members' records.
 * docs/cluster-format.md describes both, and they are a stored format. A field that is missing
 * reads as false, 0 or empty, and one that this release does not know is left as it is. The control
 * thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/field.h"
#include "server/server.h"

#define CLUSTER_FORMAT 1

/* Visits each `address` and `entry` of the field "servers". The body may change the entry. */
#define SERVERS_EACH(document, address, entry)                                                     \
    for (const char *(address) =                                                                   \
             json_object_iter_key(json_object_iter(json_object_get(document, "servers")));         \
         (address) && ((entry) = json_object_iter_value(json_object_key_to_iter(address)));        \
         (address) = json_object_iter_key(json_object_iter_next(                                   \
             json_object_get(document, "servers"), json_object_key_to_iter(address))))

/* What a state or a record says of one server, or NULL. */
json_t *document_server(const json_t *document, const char *address);
/* The caller frees it. */
char *document_text(const json_t *document);
/* A copy whose "servers" may be changed. It shares all else, so that has to be replaced whole. */
json_t *document_draft(const json_t *document);

/* Visits each cache key of an array that can be one. */
void document_each_key(const json_t *keys, void (*visit)(void *context, struct slice key),
                       void *context);

const char *purge_scope_name(enum purge_scope scope);
/* A name from a later release gives PURGE_ALL. */
enum purge_scope purge_scope_named(const char *name);

bool state_is_committed(const json_t *state);
/* Whether a proxy with the same file, and no other knowledge, would serve as the members do. */
bool state_is_calm(const json_t *state);
/* Whether `a` has a later proposal or a later commit than `b`, which may be NULL. */
bool state_is_later(const json_t *a, const json_t *b);
/* Whether members may be holding stale keys there that stand behind acknowledged writes. */
bool state_server_has_debts(const json_t *server);
