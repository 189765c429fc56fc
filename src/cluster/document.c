#include "cluster/document.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/request.h"
#include "state/saved_value.h"

static const char *const scope_names[] = {
    [PURGE_NONE] = "",
    [PURGE_GUESTS] = "guests",
    [PURGE_JOINED] = "joined",
    [PURGE_ALL] = "all",
};

json_t *document_server(const json_t *document, const char *address)
{
    return json_object_get(json_object_get(document, "servers"), address);
}

char *document_text(const json_t *document)
{
    return must(json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS));
}

json_t *document_draft(const json_t *document)
{
    json_t *draft = must(json_copy((json_t *)document));
    json_object_set_new(draft, "servers", json_deep_copy(field_object(draft, "servers")));
    return draft;
}

void document_each_key(const json_t *keys, void (*visit)(void *context, struct slice key),
                       void *context)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        struct slice key = {0};
        char *bytes = saved_read_bytes(json_array_get(keys, i), &key.size);
        key.data = bytes;
        if (key.size > 0 && key.size <= KEY_SIZE_MAX && request_can_name(key))
            visit(context, key);
        free(bytes);
    }
}

const char *purge_scope_name(enum purge_scope scope)
{
    return scope_names[scope];
}

enum purge_scope purge_scope_named(const char *name)
{
    enum purge_scope scope = PURGE_NONE;
    while (scope < PURGE_ALL && strcmp(scope_names[scope], name) != 0)
        scope++;
    return scope;
}

bool state_is_committed(const json_t *state)
{
    return field_number(state, "agreed") == field_number(state, "epoch");
}

bool state_is_calm(const json_t *state)
{
    bool is_calm = state_is_committed(state) && !field_flag(state, "restored") &&
                   json_array_size(json_object_get(state, "handovers")) == 0;
    json_t *server;
    SERVERS_EACH (state, address, server)
        is_calm &= json_object_size(server) == (json_object_get(server, "suspects") != NULL);
    return is_calm;
}

bool state_is_later(const json_t *a, const json_t *b)
{
    if (!b)
        return true;
    int64_t lead = field_number(a, "epoch") - field_number(b, "epoch");
    return lead > 0 || (lead == 0 && field_number(a, "agreed") > field_number(b, "agreed"));
}

bool state_server_has_debts(const json_t *server)
{
    return field_flag(server, "owed") || field_number(server, "guests") > 0;
}
