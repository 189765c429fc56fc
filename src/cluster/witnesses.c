/* For each witness: gets --> add, or cas over an older stamp --> gets */
#include "cluster/witnesses.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/layout.h"
#include "config/config.h"
#include "copies/router.h"
#include "net/loop.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"

#define WITNESSES_MAX 15
#define STAMP_SIZE_MAX 256

struct witness_link {
    struct witnesses *witnesses;
    struct server *server;
    struct backend *backend; /* NULL once it is being freed */
    bool is_present;         /* among the state's witnesses */
    bool is_earlier;

    struct call call;
    bool is_calling;
    bool has_written;   /* in this round */
    struct stamp tried; /* what it would have written in its latest round */
    int64_t sent_at;
    int64_t ended_at;
    int64_t read_at; /* when the read that gave `stamp` was sent */
    bool has_stamp;
    struct stamp stamp;
    uint64_t cas;
    int64_t held_since; /* when this very item was first seen */
};

struct witnesses {
    struct router *router;
    struct task *news;
    char *key;
    struct witness_plan plan;
    struct witness_link *links[2 * WITNESSES_MAX];
    size_t count;
};

#define LINKS_EACH(witnesses, link)                                                                \
    for (struct witness_link *const *at_ = (witnesses)->links, *(link);                            \
         at_ < (witnesses)->links + (witnesses)->count && ((link) = *at_); at_++)

static bool lists(const json_t *array, const char *address)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = json_string_value(json_array_get(array, i));
        if (text && strcmp(text, address) == 0)
            return true;
    }
    return false;
}

/* One from each pool and zone in turn, so that the loss of one leaves as many as can be. */
json_t *witnesses_choose(const json_t *state)
{
    const json_t *layout = json_object_get(state, "layout");
    json_t *chosen = must(json_array());
    bool has_more = true;
    for (size_t i = 0; has_more && json_array_size(chosen) < WITNESSES_MAX; i++) {
        has_more = false;
        for (size_t pool = 0; pool < layout_pool_count(layout); pool++) {
            const char *address = layout_address_at(layout, pool, i);
            has_more |= i < layout_server_count(layout, pool);
            if (address && !json_object_get(document_server(state, address), "out") &&
                !lists(chosen, address) && json_array_size(chosen) < WITNESSES_MAX)
                json_array_append_new(chosen, json_string(address));
        }
    }
    return chosen;
}

/* One witness */

static bool is_later(struct stamp a, struct stamp b)
{
    if (a.fence != b.fence)
        return a.fence > b.fence;
    if (a.epoch != b.epoch)
        return a.epoch > b.epoch;
    return (a.digest != 0 && b.digest == 0) || (a.permit != 0 && b.permit == 0);
}

static bool parse_stamp(struct slice value, struct stamp *stamp)
{
    return slice_to_number(slice_next_word(&value), INT64_MAX / 2, &stamp->fence) &&
           slice_to_number(slice_next_word(&value), INT64_MAX / 2, &stamp->epoch) &&
           slice_to_number(slice_next_word(&value), INT64_MAX, &stamp->digest) &&
           slice_to_number(slice_next_word(&value), INT64_MAX, &stamp->permit);
}

static void end_round(struct witness_link *link)
{
    link->is_calling = false;
    link->ended_at = clock_now();
    loop_defer(link->witnesses->router->loop, PHASE_CLIENTS, link->witnesses->news);
}

static void submit(struct witness_link *link, const struct request *request,
                   void (*finish)(struct call *call, const struct reply *reply))
{
    link->call = (struct call){.finish = finish, .key = request->key};
    link->is_calling = true;
    if (!backend_submit(link->backend, &link->call, request, link->witnesses->plan.timeout))
        end_round(link);
}

static void read_stamp(struct witness_link *link);

static void on_written(struct call *call, const struct reply *reply)
{
    struct witness_link *link = CONTAINER_OF(call, struct witness_link, call);
    if (link->backend && reply)
        read_stamp(link);
    else if (link->backend)
        end_round(link);
}

static void write_stamp(struct witness_link *link, const struct reply *found)
{
    struct stamp own = link->witnesses->plan.own;
    char value[STAMP_SIZE_MAX];
    (void)snprintf(value, sizeof value, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64, own.fence,
                   own.epoch, own.digest, own.permit);
    enum verb_id replacing = link->cas != 0 ? VERB_CAS : VERB_REPLACE;
    struct request request;
    request_init(&request, &verbs[found->kind == REPLY_VALUE ? replacing : VERB_ADD],
                 slice_of(link->witnesses->key));
    request.value = slice_of(value);
    request.number = link->cas;
    link->has_written = true;
    submit(link, &request, on_written);
}

static void on_read(struct call *call, const struct reply *reply)
{
    struct witness_link *link = CONTAINER_OF(call, struct witness_link, call);
    if (!link->backend)
        return;
    const struct witness_plan *plan = &link->witnesses->plan;
    if (!reply) {
        end_round(link);
        return;
    }
    struct stamp stamp = {0};
    bool has_stamp = parse_stamp(reply_value(reply), &stamp);
    if (!link->has_stamp || !has_stamp || link->cas != reply_cas(reply) ||
        link->stamp.fence != stamp.fence)
        link->held_since = clock_now();
    link->read_at = link->sent_at;
    link->has_stamp = has_stamp;
    link->stamp = has_stamp ? stamp : (struct stamp){0};
    link->cas = reply_cas(reply);
    bool is_kept = plan->keeps_fence && has_stamp && stamp.fence < plan->own.fence;
    if (!link->has_written && !is_kept && clock_now() < plan->writes_until &&
        is_later(plan->own, link->stamp))
        write_stamp(link, reply);
    else
        end_round(link);
}

static void read_stamp(struct witness_link *link)
{
    struct request request;
    request_init(&request, &verbs[VERB_GETS], slice_of(link->witnesses->key));
    link->sent_at = clock_now();
    submit(link, &request, on_read);
}

/* The server's own monitor judges its health. */

static void ignore_call(struct server *server, const struct call *call, enum call_end end)
{
    (void)server, (void)call, (void)end;
}

static void ignore_fault(struct backend *backend, enum fault fault, const char *reason)
{
    (void)backend, (void)fault, (void)reason;
}

static void ignore_hang_up(struct backend *backend)
{
    (void)backend;
}

static struct witness_link *link_new(struct witnesses *witnesses,
                                     const struct socket_address *address)
{
    static struct journal_budget unused;
    struct witness_link *link = must_calloc(1, sizeof *link);
    link->witnesses = witnesses;
    link->server = server_new(address, 1, &unused);
    link->backend = backend_new(witnesses->router->loop, link->server, 0);
    link->backend->value_max = STAMP_SIZE_MAX;
    link->backend->on_unanswered = ignore_call;
    link->backend->on_fault = ignore_fault;
    link->backend->on_hang_up = ignore_hang_up;
    return link;
}

static void link_free(struct witness_link *link)
{
    struct backend *backend = link->backend;
    link->backend = NULL;
    backend_free(backend);
    server_release(link->server);
    free(link);
}

/* All of them */

static void add_links(struct witnesses *witnesses, const json_t *addresses)
{
    for (size_t i = 0;
         i < json_array_size(addresses) && witnesses->count < COUNT_OF(witnesses->links); i++) {
        const char *text = json_string_value(json_array_get(addresses, i));
        struct socket_address address;
        bool is_known = false;
        LINKS_EACH (witnesses, link)
            is_known |= text && strcmp(link->server->name, text) == 0;
        if (!is_known && layout_parse_address(text, &address))
            witnesses->links[witnesses->count++] = link_new(witnesses, &address);
    }
}

void witnesses_follow(struct witnesses *witnesses, const json_t *state)
{
    const json_t *present = json_object_get(state, "witnesses");
    const json_t *earlier = json_object_get(state, "earlier_witnesses");
    size_t kept = 0;
    LINKS_EACH (witnesses, link) {
        if (lists(present, link->server->name) || lists(earlier, link->server->name))
            witnesses->links[kept++] = link;
        else
            link_free(link);
    }
    witnesses->count = kept;
    add_links(witnesses, present);
    add_links(witnesses, earlier);
    LINKS_EACH (witnesses, link) {
        link->is_present = lists(present, link->server->name);
        link->is_earlier = lists(earlier, link->server->name);
    }
}

void witnesses_attend(struct witnesses *witnesses, const struct witness_plan *plan)
{
    const struct snapshot *snapshot = witnesses->router->current;
    int64_t now = clock_now();
    witnesses->plan = *plan;
    LINKS_EACH (witnesses, link) {
        int endpoint = snapshot_find(snapshot, &link->server->address);
        bool has_news =
            now < plan->writes_until && !plan->keeps_fence && is_later(plan->own, link->tried);
        if (endpoint != SERVER_MAP_NO_ENDPOINT) {
            backend_set_tls(link->backend, snapshot->endpoints[endpoint].tls);
            backend_set_login(link->backend, snapshot->endpoints[endpoint].login);
        }
        if (plan->period == 0 || link->is_calling ||
            (!has_news && link->sent_at > plan->since && now < link->sent_at + plan->period))
            continue;
        link->has_written = false;
        if (now < plan->writes_until && !plan->keeps_fence)
            link->tried = plan->own;
        read_stamp(link);
    }
}

static size_t count_present(const struct witnesses *witnesses)
{
    size_t count = 0;
    LINKS_EACH (witnesses, link)
        count += link->is_present;
    return count;
}

static bool vouches(const struct witness_link *link, uint64_t fence, int64_t since)
{
    return link->is_present && link->has_stamp && link->stamp.fence <= fence &&
           link->read_at >= since;
}

int64_t witnesses_vouched_at(const struct witnesses *witnesses, uint64_t fence)
{
    int64_t latest = 0;
    for (size_t i = 0; i < witnesses->count; i++) {
        int64_t since = witnesses->links[i]->read_at;
        size_t count = 0;
        LINKS_EACH (witnesses, link)
            count += vouches(link, fence, since);
        if (2 * count > count_present(witnesses))
            latest = MAX(latest, since);
    }
    return latest;
}

bool witnesses_are_read(const struct witnesses *witnesses, int64_t since)
{
    size_t read = 0;
    size_t tried = 0;
    LINKS_EACH (witnesses, link) {
        read += link->is_present && link->read_at >= since;
        tried += link->is_present && link->ended_at >= since;
    }
    return 2 * read > count_present(witnesses) || tried == count_present(witnesses);
}

struct stamp witnesses_latest(const struct witnesses *witnesses)
{
    struct stamp latest = {0};
    LINKS_EACH (witnesses, link) {
        if (is_later(link->stamp, latest))
            latest = link->stamp;
    }
    return latest;
}

bool witnesses_permit(const struct witnesses *witnesses, struct stamp stamp)
{
    size_t count = 0;
    LINKS_EACH (witnesses, link)
        count += link->is_present && link->stamp.fence == stamp.fence &&
                 link->stamp.digest == stamp.digest && link->stamp.permit != 0;
    return 2 * count > count_present(witnesses);
}

bool witnesses_have_held(const struct witnesses *witnesses, uint64_t fence, int64_t time)
{
    int present = 0;
    int earlier = 0;
    LINKS_EACH (witnesses, link) {
        int vote = link->stamp.fence == fence && link->read_at - link->held_since >= time ? 1 : -1;
        present += link->is_present ? vote : 0;
        earlier += link->is_earlier ? vote : 0;
    }
    return present >= 0 && earlier >= 0;
}

struct witnesses *witnesses_new(struct router *router, const char *cluster, struct task *news)
{
    struct witnesses *witnesses = must_calloc(1, sizeof *witnesses);
    witnesses->router = router;
    witnesses->news = news;
    witnesses->key = must_format(RESERVED_PREFIX "cluster:%016" PRIx64,
                                 (uint64_t)XXH3_64bits(cluster, strlen(cluster)));
    return witnesses;
}

void witnesses_free(struct witnesses *witnesses)
{
    LINKS_EACH (witnesses, link)
        link_free(link);
    free(witnesses->key);
    free(witnesses);
}
