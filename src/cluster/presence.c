/*   look --> on_looked --+-------------> on_granted --> on_joined --> keep_alive <-> on_kept_alive
 *     ^                  +-> on_surveyed -^
 *     +-- on_discarded <-+
 *     +------------------------ any failure */
#include "cluster/presence.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "cluster/layout.h"
#include "config/config.h"
#include "net/loop.h"

#define RETRY (200 * MILLISECOND)
#define RETRY_REFUSED (2 * SECOND)
/* etcd grants none that is shorter. */
#define LEASE_SECONDS_LEAST 2
#define EXPIRED "its lease has ended"

static int64_t keep_alive_period(const struct presence *presence)
{
    return presence->validity / 3;
}

static void go_offline(struct presence *presence, const char *reason, int64_t retry)
{
    bool is_news = !presence->problem || presence->is_online || retry == RETRY_REFUSED;
    if (is_news &&
        (presence->is_online || !presence->problem || strcmp(presence->problem, reason) != 0))
        LOG_LIMITED(retry == RETRY_REFUSED ? LOG_ERROR : LOG_WARNING, "%s: %s",
                    presence->is_online ? "lost touch with the cluster" : "cannot join the cluster",
                    reason);
    char *problem = must(strdup(reason));
    free(presence->problem);
    presence->problem = problem;
    loop_set_timer(presence->timer,
                   presence->is_online ? 0 : retry / 2 + arc4random_uniform((uint32_t)retry));
    if (presence->is_online)
        presence->changed_at = clock_now();
    presence->is_online = presence->is_reading = presence->directory.is_whole = false;
    presence->sent_at = 0;
    etcd_cancel(presence->etcd);
    while (!list_is_empty(&presence->calls)) {
        struct presence_call *call = CONTAINER_OF(presence->calls.next, struct presence_call, link);
        list_remove(&call->link);
        call->is_pending = false;
        if (call->finish)
            call->finish(call, false);
    }
    presence->on_news(presence);
}

void presence_rejoin(struct presence *presence, const char *reason)
{
    go_offline(presence, reason, RETRY);
}

/* Returns true if it has. */
static bool fails(struct presence *presence, const struct etcd_reply *reply)
{
    if (reply->error)
        go_offline(presence, reply->error, reply->is_refusal ? RETRY_REFUSED : RETRY);
    return reply->error != NULL;
}

/* Requests of others */

static void on_call_end(void *context, const struct etcd_reply *reply)
{
    struct presence_call *call = context;
    struct presence *presence = call->presence;
    if (fails(presence, reply))
        return;
    list_remove(&call->link);
    call->is_pending = false;
    call->revision = reply->has_succeeded ? reply->revision : 0;
    call->join = presence->joins;
    presence->has_failed |= !reply->has_succeeded;
    if (call->finish)
        call->finish(call, reply->has_succeeded);
    presence->on_news(presence);
}

bool presence_awaits(const struct presence *presence, const struct presence_call *call)
{
    return call->is_pending ||
           (call->join == presence->joins && call->revision > presence->directory.revision);
}

static void begin_call(struct presence *presence, struct presence_call *call)
{
    call->presence = presence;
    call->is_pending = true;
    list_init(&call->link);
    list_append(&presence->calls, &call->link);
}

void presence_commit(struct presence *presence, struct presence_call *call, struct etcd_txn *txn)
{
    begin_call(presence, call);
    etcd_commit(presence->etcd, txn, presence->validity, on_call_end, call);
}

void presence_revoke(struct presence *presence, struct presence_call *call, int64_t lease)
{
    begin_call(presence, call);
    etcd_revoke(presence->etcd, lease, presence->validity, on_call_end, call);
}

/* Runs one of etcd.h's functions on a key. */
static void add(const struct presence *presence, struct etcd_txn *txn,
                void (*operation)(struct etcd_txn *txn, const char *key), const char *kind,
                const char *rest)
{
    char *key = directory_key(&presence->directory, kind, rest);
    operation(txn, key);
    free(key);
}

void presence_put(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                  const char *rest, const json_t *value)
{
    char *key = directory_key(&presence->directory, kind, rest);
    char *text = document_text(value);
    etcd_put(txn, key, slice_of(text), 0);
    free(text);
    free(key);
}

void presence_delete(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                     const char *rest)
{
    add(presence, txn, etcd_delete, kind, rest);
}

void presence_require(const struct presence *presence, struct etcd_txn *txn, const char *kind,
                      const char *rest, int64_t modified_at)
{
    char *key = directory_key(&presence->directory, kind, rest);
    etcd_if_modified_at(txn, key, modified_at);
    free(key);
}

struct etcd_txn *presence_txn_new(const struct presence *presence)
{
    struct etcd_txn *txn = etcd_txn_new();
    presence_require(presence, txn, KEY_ALIVE, presence->id, presence->join_revision);
    return txn;
}

void presence_put_state(const struct presence *presence, struct etcd_txn *txn, const json_t *state)
{
    presence_require(presence, txn, KEY_STATE, "", presence->directory.state_revision);
    presence_put(presence, txn, KEY_STATE, "", state);
}

/* The record */

/* Many members may have the same layout, and it may be large, so it has a key of its own. */
static void put_record(struct presence *presence, struct etcd_txn *txn)
{
    const json_t *layout = json_object_get(presence->record, "layout");
    char name[DIGEST_TEXT_SIZE];
    if (layout && (!presence->is_online || layout != json_object_get(presence->written, "layout")))
        presence_put(presence, txn, KEY_LAYOUTS,
                     directory_name_digest(field_number(presence->record, "digest"), name), layout);
    json_decref(presence->written);
    presence->written = json_incref(presence->record);
    json_t *record = must(json_copy(presence->record));
    json_object_del(record, "layout");
    field_set_number(record, "lease", presence->lease);
    presence_put(presence, txn, KEY_RECORDS, presence->id, record);
    json_decref(record);
}

static void on_reported(struct presence_call *call, bool has_succeeded)
{
    if (!has_succeeded && call->presence->is_online)
        presence_rejoin(call->presence, EXPIRED);
}

bool presence_has_reported(const struct presence *presence)
{
    return presence->is_online && !presence->report.is_pending &&
           json_equal(presence->record, presence->written);
}

/* The directory */

static void on_events(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    directory_update(&presence->directory, reply);
    presence->on_news(presence);
}

static void take_directory(struct presence *presence, const struct etcd_reply *reply, bool is_whole,
                           bool is_anew)
{
    directory_fill(&presence->directory, reply, is_whole, is_anew);
    char *prefix = directory_key(&presence->directory, is_whole ? "" : KEY_SHARED, "");
    etcd_watch(presence->etcd, prefix, reply->revision, on_events, presence);
    free(prefix);
}

static void on_read(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    presence->is_reading = false;
    if (!reply->has_succeeded) {
        presence_rejoin(presence, EXPIRED);
        return;
    }
    take_directory(presence, reply, !presence->directory.is_whole, false);
    presence->on_news(presence);
}

void presence_report(struct presence *presence, json_t *record)
{
    json_decref(presence->record);
    presence->record = record;
    if (!presence->is_online)
        return;
    bool is_news = !json_equal(record, presence->written);
    if (!presence->report.is_pending && (is_news || presence->has_failed)) {
        struct etcd_txn *txn = presence_txn_new(presence);
        if (is_news)
            put_record(presence, txn);
        presence->has_failed = false;
        presence_commit(presence, &presence->report, txn);
    }
    if (!presence->is_reading && presence->wants_whole != presence->directory.is_whole) {
        struct etcd_txn *txn = presence_txn_new(presence);
        add(presence, txn, etcd_get_prefix, presence->wants_whole ? "" : KEY_SHARED, "");
        presence->is_reading = true;
        etcd_commit(presence->etcd, txn, presence->validity, on_read, presence);
    }
}

/* Joining */

static void vouch(struct presence *presence)
{
    presence->vouched_until = presence->sent_at + presence->validity;
    loop_set_timer(presence->timer, presence->sent_at + keep_alive_period(presence) - clock_now());
    presence->sent_at = 0;
    presence->on_news(presence);
}

static void on_joined(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    if (!reply->has_succeeded) {
        presence_rejoin(presence, "its record has changed meanwhile");
        return;
    }
    if (presence->problem)
        LOG_LIMITED(LOG_INFO, "in touch with the cluster again, through %s",
                    etcd_endpoint(presence->etcd));
    presence->rejoined_after = presence->joins > 0 ? clock_now() - presence->joined_at : INT64_MAX;
    presence->joined_at = clock_now();
    presence->is_online = true;
    presence->changed_at = clock_now();
    presence->joins++;
    presence->join_revision = reply->revision;
    presence->has_failed = false;
    take_directory(presence, reply, false, true);
    presence->on_news(presence);
    if (presence->is_online)
        vouch(presence);
}

static void on_granted(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    presence->lease = reply->lease;
    struct etcd_txn *txn = etcd_txn_new();
    char *alive = directory_key(&presence->directory, KEY_ALIVE, presence->id);
    /* The coordinator may have deleted it. This also stops a join that a later one has overtaken.
     */
    presence_require(presence, txn, KEY_RECORDS, presence->id, presence->record_revision);
    etcd_put(txn, alive, SLICE("true"), presence->lease);
    put_record(presence, txn);
    add(presence, txn, etcd_get_prefix, KEY_SHARED, "");
    presence->sent_at = clock_now();
    etcd_commit(presence->etcd, txn, presence->validity, on_joined, presence);
    free(alive);
}

static void ask_for_lease(struct presence *presence)
{
    etcd_grant(presence->etcd, MAX(presence->validity / SECOND, LEASE_SECONDS_LEAST),
               presence->validity, on_granted, presence);
}

/* A login that may see only its own cluster finds no rival. */
static void on_surveyed(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (!reply->is_refusal && fails(presence, reply))
        return;
    char *rival = reply->error
                      ? NULL
                      : directory_find_rival(&presence->directory, reply, presence->own_layout);
    if (rival)
        go_offline(presence, rival, RETRY_REFUSED);
    else
        ask_for_lease(presence);
    free(rival);
}

static void on_discarded(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    if (reply->has_succeeded)
        log_line(LOG_WARNING, "the cluster had no running member, and other servers or routes "
                              "than this proxy has been using; discarding its state");
    presence->has_discarded = true;
    loop_set_timer(presence->timer, 0);
}

/* A fleet that moved out has left its state behind, and may have been resized since. */
static void discard_if_abandoned(struct presence *presence, const struct directory *found)
{
    char *alive = directory_key(found, KEY_ALIVE, "");
    char *state = directory_key(found, KEY_STATE, "");
    struct etcd_txn *txn = etcd_txn_new();
    etcd_if_none_created_after(txn, alive, 0);
    etcd_if_modified_at(txn, state, found->state_revision);
    etcd_delete(txn, state);
    etcd_commit(presence->etcd, txn, presence->validity, on_discarded, presence);
    free(state);
    free(alive);
}

static void on_looked(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    struct directory found;
    directory_init(&found, presence->directory.name);
    directory_fill(&found, reply, true, true);
    presence->record_revision = directory_modified_at(&found, KEY_RECORDS, presence->id);
    presence->has_gone_back |= reply->revision < presence->directory.revision;
    const char *objection = presence->judge(presence, found.state);
    if (objection) {
        go_offline(presence, objection, RETRY_REFUSED);
    } else if (presence->is_moving_in && !presence->has_discarded && presence->own_layout &&
               found.state &&
               field_number(found.state, "digest") != layout_digest(presence->own_layout)) {
        discard_if_abandoned(presence, &found);
    } else if (presence->own_layout && !found.coordinator[0]) {
        struct etcd_txn *txn = etcd_txn_new();
        etcd_get_prefix(txn, DIRECTORY_ROOT);
        etcd_commit(presence->etcd, txn, presence->validity, on_surveyed, presence);
    } else {
        ask_for_lease(presence);
    }
    directory_fini(&found);
}

static void look(struct presence *presence)
{
    if (presence->is_held || !presence->record) {
        loop_set_timer(presence->timer, RETRY / 10);
        return;
    }
    struct etcd_txn *txn = etcd_txn_new();
    add(presence, txn, etcd_get, KEY_RECORDS, presence->id);
    add(presence, txn, etcd_get_prefix, KEY_SHARED, "");
    etcd_commit(presence->etcd, txn, presence->validity / 2, on_looked, presence);
}

/* Staying */

static void on_kept_alive(void *context, const struct etcd_reply *reply)
{
    struct presence *presence = context;
    if (fails(presence, reply))
        return;
    if (!reply->has_succeeded)
        presence_rejoin(presence, EXPIRED);
    else
        vouch(presence);
}

/* A leader of etcd that has been deposed still renews leases for a moment. That cannot mislead a
 * member that has been in touch all along, but any other has to join again. */
static void keep_alive(struct presence *presence)
{
    presence->sent_at = clock_now();
    if (presence->sent_at > presence->vouched_until)
        presence_rejoin(presence, "this proxy was paused");
    else
        etcd_keep_alive(presence->etcd, presence->lease, presence->validity / 2, on_kept_alive,
                        presence);
}

bool presence_is_in_doubt(const struct presence *presence)
{
    return !presence->is_online || presence->vouched_until - clock_now() < presence->validity / 2;
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct presence *presence = argument;
    if (presence->is_online)
        keep_alive(presence);
    else
        look(presence);
}

void presence_init(struct presence *presence, struct loop *loop, const struct config *config)
{
    directory_init(&presence->directory, config->cluster.name);
    presence->loop = loop;
    presence->etcd = etcd_new(loop, config);
    presence->timer = must(evtimer_new(loop->base, on_timer, presence));
    presence->report.finish = on_reported;
    presence->changed_at = clock_now();
    list_init(&presence->calls);
    loop_set_timer(presence->timer, 0);
}

void presence_fini(struct presence *presence)
{
    etcd_free(presence->etcd);
    event_free(presence->timer);
    directory_fini(&presence->directory);
    json_decref(presence->record);
    json_decref(presence->written);
    free(presence->problem);
}
