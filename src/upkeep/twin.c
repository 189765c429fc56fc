#include "upkeep/twin.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/reply.h"
#include "proxy/backend.h"
#include "proxy/router.h"
#include "route/server.h"

#define LIFETIME 60
/* A container's first processes have lower numbers. */
#define PID_TELLING 100

/* It outlives a search that is abandoned. */
struct twin_read {
    struct call call;
    struct twin_search *search; /* or NULL */
    char key[sizeof((struct twin_search *)0)->key];
};

bool twin_is_likely(uint64_t identity)
{
    return identity >> 32 >= PID_TELLING;
}

static struct twin_search *search_of(struct probe *probe)
{
    return probe->step;
}

static struct slice key_of(const struct twin_search *search)
{
    return (struct slice){search->key, search->key_size};
}

/* Advances to the next server with the same identity. False if there is none. */
static bool next_candidate(struct twin_search *search)
{
    const struct server *server = search->probe->server;
    const struct routing *routing = search->probe->router->current;
    while ((size_t)++search->candidate < routing->endpoint_count) {
        const struct server *other = routing->endpoints[search->candidate].server;
        if (other && other != server && other->identity == server->identity)
            return true;
    }
    return false;
}

/* An address that has been replaced is often closed at once. */
static void guess(struct twin_search *search)
{
    const struct endpoint *other = &search->probe->router->current->endpoints[search->candidate];
    if (other->server && !other->is_listed && twin_is_likely(other->server->identity))
        search->twin = search->candidate;
}

/* A twin that has just joined too says nothing of whether the items are old. */
static bool has_found_enough(const struct twin_search *search)
{
    const struct endpoint *endpoints = search->probe->router->current->endpoints;
    return search->twin != VIEW_NO_ENDPOINT && endpoints[search->twin].server &&
           !endpoints[search->twin].server->has_joined;
}

static void on_deleted(struct probe *probe, const struct reply *reply)
{
    (void)reply;
    search_of(probe)->then(probe, true);
}

static void read_next(struct twin_search *search);

static void on_read(struct call *call, const struct reply *reply)
{
    struct twin_read *read = CONTAINER_OF(call, struct twin_read, call);
    struct twin_search *search = read->search;
    free(read);
    if (!search)
        return;
    search->read = NULL;
    if (!reply)
        guess(search);
    else if (reply->kind == REPLY_VALUE)
        search->twin = search->candidate;
    read_next(search);
}

static void read_next(struct twin_search *search)
{
    struct probe *probe = search->probe;
    struct request request;
    if (has_found_enough(search) || !next_candidate(search)) {
        request_init_delete(&request, key_of(search));
        probe_send(probe, &request, on_deleted);
        return;
    }
    struct twin_read *read = search->read = must_calloc(1, sizeof *read);
    struct backend *backend = router_backend(probe->router, search->candidate);
    read->search = search;
    read->call.finish = on_read;
    read->call.key = slice_between(read->key, put_slice(read->key, key_of(search)));
    request_init(&request, &verbs[VERB_GET], read->call.key);
    if (!backend || probe->router->current->endpoints[search->candidate].server->is_out ||
        !backend_submit(backend, &read->call, &request, probe->timeout))
        on_read(&read->call, NULL);
}

static void on_stored(struct probe *probe, const struct reply *reply)
{
    struct twin_search *search = search_of(probe);
    search->candidate = VIEW_NO_ENDPOINT;
    if (reply && reply->kind == REPLY_STORED) {
        read_next(search);
        return;
    }
    while (reply && next_candidate(search))
        guess(search);
    search->then(probe, reply != NULL);
}

void twin_search(struct twin_search *search, struct probe *probe, probe_ending *then)
{
    *search = (struct twin_search){
        .probe = probe, .then = then, .twin = VIEW_NO_ENDPOINT, .candidate = VIEW_NO_ENDPOINT};
    probe->step = search;
    if (!next_candidate(search)) {
        then(probe, true);
        return;
    }
    uint64_t number;
    arc4random_buf(&number, sizeof number);
    char *end = put_number(put_slice(search->key, SLICE(RESERVED_PREFIX "twin:")), number);
    search->key_size = (size_t)(end - search->key);
    struct request request;
    request_init(&request, &verbs[VERB_SET], key_of(search));
    request.value = SLICE("");
    request.exptime = LIFETIME;
    probe_send(probe, &request, on_stored);
}

void twin_search_abandon(struct twin_search *search)
{
    if (search->read)
        search->read->search = NULL;
}
