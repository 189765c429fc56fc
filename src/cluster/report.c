/* What a member shows of its cluster, as the field "cluster" of /status.json. */
#include "cluster/parts.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/resize.h"
#include "copies/router.h"

static double seconds_since(int64_t time)
{
    return time == 0 ? 0 : (double)(clock_now() - time) / SECOND;
}

/* The servers for which a document has that field, but for those that the state has out. */
static json_t *list_servers(const json_t *document, const char *field, const json_t *state)
{
    json_t *addresses = must(json_array());
    json_t *entry;
    SERVERS_EACH (document, address, entry) {
        if (json_object_get(entry, field) &&
            !json_object_get(document_server(state, address), "out"))
            json_array_append_new(addresses, json_string(address));
    }
    return addresses;
}

/* json_pack reads best with a member a line. */
/* clang-format off */

static json_t *describe_member(const struct cluster *cluster, const char *id, const json_t *record)
{
    const struct directory *directory = &cluster->presence.directory;
    const json_t *state = directory->state;
    json_t *debts = list_servers(record, "owes", state);
    bool is_awaited = field_number(record, "epoch") != field_number(state, "epoch") ||
                      (!state_is_committed(state) && json_array_size(debts) > 0);
    json_decref(debts);
    return must(json_pack("{ss ss ss ss? sI sb sb sb sb sb so so}",
        "id", id,
        "name", field_text(record, "name"),
        "version", field_text(record, "version"),
        "zone", json_string_value(json_object_get(record, "zone")),
        "epoch", field_number(record, "epoch"),
        "self", strcmp(id, cluster->presence.id) == 0,
        "coordinator", strcmp(id, directory->coordinator) == 0,
        "has_lease", field_flag(directory->alive, id),
        "awaited", is_awaited,
        "file_differs", field_number(record, "digest") != field_number(state, "digest"),
        "cannot_reach", list_servers(record, "down", state),
        "has_stale_keys_on", list_servers(record, "lags", state)));
}

static json_t *describe_members(const struct cluster *cluster)
{
    const struct directory *directory = &cluster->presence.directory;
    if (!directory->is_whole)
        return json_null();
    json_t *members = must(json_array());
    json_t *record;
    RECORDS_EACH (directory, id, record)
        json_array_append_new(members, describe_member(cluster, id, record));
    return members;
}

/* A proxy that restarts keeps its name. */
static json_t *name_expelled(const struct directory *directory, const char *name)
{
    bool has_heir = false;
    json_t *record;
    RECORDS_EACH (directory, id, record)
        has_heir |= field_flag(directory->alive, id) && strcmp(field_text(record, "name"), name) == 0;
    return json_sprintf("%s%s", has_heir ? "an earlier process of " : "", name);
}

static json_t *describe_fence(const struct directory *directory, const json_t *state)
{
    json_t *fencing = json_object_get(state, "fencing");
    json_t *names = fencing ? must(json_array()) : json_null();
    const char *id;
    json_t *member;
    json_object_foreach (json_object_get(fencing, "members"), id, member)
        json_array_append_new(names, name_expelled(directory, field_text(member, "name")));
    return names;
}

json_t *cluster_describe(const struct cluster *cluster)
{
    const struct presence *presence = &cluster->presence;
    const struct admission *admission = &cluster->admission;
    const json_t *state = admission->state;
    json_t *status = must(json_pack("{ss ss sf sb sb sb sb sb sf sI sI sf so sb sb ss? sb so sI sI sI so}",
        "name", cluster_name(cluster),
        "id", presence->id,
        "lease_seconds", (double)admission->lease / SECOND,
        "serving", clock_now() <= cluster->host.router->group->agreement.permit,
        "admitted", admission->is_admitted,
        "coordinator", cluster->host.router->group->agreement.leads,
        "has_coordinator", presence->is_online && presence->directory.coordinator[0],
        "has_lease", presence->is_online,
        "etcd_away_seconds", presence->is_online ? 0 : seconds_since(presence->changed_at),
        "epoch", field_number(state, "epoch"),
        "agreed_epoch", field_number(state, "agreed"),
        "change_seconds", seconds_since(cluster->uncommitted_since),
        "fencing", describe_fence(&presence->directory, state),
        "restored", field_flag(state, "restored"),
        "calm", state && state_is_calm(state) && json_object_size(presence->directory.batches) == 0,
        "resize_waits", resize_obstacle(state),
        "file_differs", state && cluster->digest != field_number(state, "digest"),
        "purging", list_servers(state, "purge", NULL),
        "joins", (json_int_t)presence->joins,
        "permits_lost", (json_int_t)cluster->permits_lost,
        "keys_handed_over", (json_int_t)cluster->handoff.keys_sent,
        "members", describe_members(cluster)));
    /* clang-format on */
    json_object_set_new(status, "has_served", json_boolean(cluster->has_served));
    json_object_set_new(status, "fence", json_integer(field_number(state, "fence")));
    json_object_set_new(status, "leases_lost",
                        json_integer((json_int_t)presence->joins - presence->is_online));
    field_set_text(status, "member", cluster->name);
    field_set_text(status, "etcd", etcd_endpoint(presence->etcd));
    field_set_text(status, "etcd_problem", presence->is_online ? NULL : presence->problem);
    field_set_text(status, "state_problem", admission->problem);
    return status;
}
