#include "cluster/handoff.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/layout.h"
#include "config/config.h"
#include "copies/invalidation.h"
#include "state/saved_value.h"

/* Even the longest keys, encoded, then stay under etcd's limit for a request. */
#define BATCH_KEYS 1024
/* etcd's limit for a transaction is 128. */
#define DELETES_MAX 100

/* Sending */

static void forget_key(void *context, struct slice key)
{
    struct handoff *handoff = context;
    invalidation_delete_ended(handoff->server, key, handoff->ticket, false);
    handoff->keys_sent++;
}

static void end_batch(struct handoff *handoff)
{
    server_release(handoff->server);
    json_decref(handoff->batch);
    handoff->server = NULL;
    handoff->batch = NULL;
}

static void on_sent(struct presence_call *call, bool has_succeeded)
{
    struct handoff *handoff = CONTAINER_OF(call, struct handoff, sending);
    const char *pool;
    json_t *keys;
    if (has_succeeded) {
        document_each_key(json_object_get(handoff->batch, "stale"), forget_key, handoff);
        json_object_foreach (json_object_get(handoff->batch, "guests"), pool, keys)
            document_each_key(keys, forget_key, handoff);
        if (!handoff->is_full)
            handoff->server->share.paid_at = handoff->began;
    }
    end_batch(handoff);
}

static void add_stale(void *batch, struct slice key)
{
    json_array_append_new(field_array(batch, "stale"), saved_bytes(key));
}

struct guest_list {
    json_t *batch;
    const struct server_map *map;
};

/* Members number their listeners differently, so a guest goes by its listener's pool. */
static void add_guest(void *context, const struct journal_key *guest)
{
    struct guest_list *list = context;
    int pool = server_map_listener_pool(list->map, guest->listener);
    const char *name = pool >= 0 ? list->map->config->pools[pool].name : "";
    json_array_append_new(field_array(field_object(list->batch, "guests"), name),
                          saved_bytes(guest->key));
}

static void begin_batch(struct handoff *handoff, struct server *server)
{
    handoff->server = server_retain(server);
    handoff->batch = must(json_object());
    handoff->ticket = journal_summarise(server->journal).ticket;
    handoff->began = clock_now();
    handoff->is_full = journal_each_stale(server->journal, BATCH_KEYS, true, add_stale,
                                          handoff->batch) == BATCH_KEYS;
}

/* The coordinator copies a stale key from another zone, so it has to know which are stale there
 * too, as after a `set` that failed. They go by their positions, to keep the batch small. */
static void add_other_copies(struct handoff *handoff, const struct snapshot *snapshot)
{
    const json_t *keys = json_object_get(handoff->batch, "stale");
    for (size_t i = 0; snapshot->config->has_zones && i < snapshot->endpoint_count; i++) {
        const struct server *other = snapshot->endpoints[i].server;
        if (!other || other == handoff->server || journal_summarise(other->journal).stale == 0)
            continue;
        for (size_t position = 0; position < json_array_size(keys); position++) {
            struct slice key = {0};
            char *bytes = must(saved_read_bytes(json_array_get(keys, position), &key.size));
            key.data = bytes;
            if (journal_check(other->journal, key, JOURNAL_AS_OWN, JOURNAL_NO_POOL, NULL) !=
                JOURNAL_CLEAN)
                json_array_append_new(
                    field_array(field_object(handoff->batch, "also_stale"), other->name),
                    json_integer((json_int_t)position));
            free(bytes);
        }
    }
}

/* Returns false if the batch was empty. */
static bool send_batch(struct handoff *handoff, struct presence *presence,
                       const struct snapshot *snapshot, bool has_debts)
{
    handoff->sending.finish = on_sent;
    if (json_object_size(handoff->batch) == 0) {
        on_sent(&handoff->sending, true);
        return false;
    }
    char *name = must_format("%s/%" PRId64, presence->id, handoff->began);
    struct etcd_txn *txn = presence_txn_new(presence);
    add_other_copies(handoff, snapshot);
    field_set_text(handoff->batch, "server", handoff->server->name);
    field_set_flag(handoff->batch, "has_debts", has_debts);
    presence_put(presence, txn, KEY_BATCHES, name, handoff->batch);
    presence_commit(presence, &handoff->sending, txn);
    free(name);
    return true;
}

void handoff_send(struct handoff *handoff, struct presence *presence,
                  const struct snapshot *snapshot, const json_t *state)
{
    /* The one that has waited longest goes first, and none more often than this. */
    int64_t oldest = clock_now() - 20 * MILLISECOND;
    struct server *chosen = NULL;
    for (size_t i = 0; !handoff->sending.is_pending && i < snapshot->endpoint_count; i++) {
        struct server *server = snapshot->endpoints[i].server;
        if (!server || !server->is_down || server->share.paid_at > oldest ||
            (server->is_out && !field_number(document_server(state, server->name), "returning")))
            continue;
        oldest = server->share.paid_at;
        chosen = server;
    }
    if (!chosen)
        return;
    /* The keys of writes that have failed hold up no commit, as they may never stop coming. */
    const json_t *entry = document_server(state, chosen->name);
    bool has_debts =
        state_server_has_debts(entry) && (chosen->is_out || field_flag(entry, "behind") ||
                                          chosen->share.paid_at < chosen->share.settled_at);
    begin_batch(handoff, chosen);
    send_batch(handoff, presence, snapshot, has_debts);
}

bool handoff_send_all(struct handoff *handoff, struct presence *presence,
                      const struct snapshot *snapshot)
{
    for (; !handoff->sending.is_pending && handoff->emptied < snapshot->endpoint_count;
         handoff->emptied++) {
        struct server *server = snapshot->endpoints[handoff->emptied].server;
        if (!server)
            continue;
        begin_batch(handoff, server);
        if (json_object_size(handoff->batch) == 0)
            journal_each_guest(server->journal, BATCH_KEYS, add_guest,
                               &(struct guest_list){handoff->batch, &snapshot->map});
        if (send_batch(handoff, presence, snapshot, true))
            break;
    }
    return !handoff->sending.is_pending && handoff->emptied >= snapshot->endpoint_count;
}

/* Taking */

struct arrival {
    struct server *server;
    unsigned pool;
    int listener;
};

static void take_stale(void *context, struct slice key)
{
    const struct arrival *arrival = context;
    invalidation_copy_is_left(arrival->server, key, arrival->pool);
}

static void take_guest(void *context, struct slice key)
{
    const struct arrival *arrival = context;
    invalidation_guest_written(arrival->server, key, arrival->pool, arrival->listener);
}

/* One that is past the last has no pool, so its guests have left. */
static int find_listener(const struct server_map *map, const char *pool_name)
{
    int pool = *pool_name ? config_find_pool(map->config, pool_name) : CONFIG_NO_POOL;
    size_t listener = *pool_name && pool == CONFIG_NO_POOL ? map->listener_count : 0;
    while (listener < map->listener_count && map->listener_pools[listener] != pool)
        listener++;
    return (int)listener;
}

static int find_endpoint(const struct snapshot *snapshot, const char *name)
{
    struct socket_address address;
    return layout_parse_address(name, &address) ? snapshot_find(snapshot, &address)
                                                : SERVER_MAP_NO_ENDPOINT;
}

static struct arrival arrival_at(const struct endpoint *endpoint)
{
    return (struct arrival){endpoint->server, endpoint->pool, 0};
}

static void take_other_copies(const struct snapshot *snapshot, const json_t *batch)
{
    const json_t *stale = json_object_get(batch, "stale");
    const char *name;
    json_t *positions;
    json_object_foreach (json_object_get(batch, "also_stale"), name, positions) {
        int endpoint = find_endpoint(snapshot, name);
        if (endpoint == SERVER_MAP_NO_ENDPOINT)
            continue;
        json_t *keys = must(json_array());
        for (size_t i = 0; i < json_array_size(positions); i++) {
            size_t position = (size_t)json_integer_value(json_array_get(positions, i));
            json_array_append(keys, json_array_get(stale, position));
        }
        struct arrival arrival = arrival_at(&snapshot->endpoints[endpoint]);
        document_each_key(keys, take_stale, &arrival);
        json_decref(keys);
    }
}

static void take_batch(const struct snapshot *snapshot, const json_t *batch)
{
    int endpoint = find_endpoint(snapshot, field_text(batch, "server"));
    if (endpoint == SERVER_MAP_NO_ENDPOINT)
        return;
    take_other_copies(snapshot, batch);
    struct arrival arrival = arrival_at(&snapshot->endpoints[endpoint]);
    document_each_key(json_object_get(batch, "stale"), take_stale, &arrival);
    const char *pool;
    json_t *keys;
    json_object_foreach (json_object_get(batch, "guests"), pool, keys) {
        arrival.listener = find_listener(&snapshot->map, pool);
        document_each_key(keys, take_guest, &arrival);
    }
    if (json_object_get(batch, "guests"))
        invalidation_guests_inherited(snapshot, endpoint);
    if (field_flag(batch, "has_debts"))
        arrival.server->share.owed_since = arrival.server->share.settled_at = clock_now();
}

void handoff_take(struct handoff *handoff, const struct presence *presence,
                  const struct snapshot *snapshot)
{
    json_t *taken = must(json_object());
    const char *name;
    json_t *batch;
    json_object_foreach (presence->directory.batches, name, batch) {
        if (!field_flag(handoff->taken, name))
            take_batch(snapshot, batch);
        field_set_flag(taken, name, true);
    }
    json_decref(handoff->taken);
    handoff->taken = taken;
}

void handoff_confirm(struct handoff *handoff, struct presence *presence)
{
    if (json_object_size(handoff->taken) == 0 || presence_awaits(presence, &handoff->deleting) ||
        !presence_has_reported(presence))
        return;
    struct etcd_txn *txn = presence_txn_new(presence);
    size_t count = 0;
    const char *name;
    json_t *flag;
    json_object_foreach (handoff->taken, name, flag) {
        if (count++ < DELETES_MAX)
            presence_delete(presence, txn, KEY_BATCHES, name);
    }
    presence_commit(presence, &handoff->deleting, txn);
}

void handoff_fini(struct handoff *handoff)
{
    end_batch(handoff);
    json_decref(handoff->taken);
}
