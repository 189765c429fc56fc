#include "background/alias.h"

#include <stdlib.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/log.h"
#include "copies/invalidation.h"
#include "copies/router.h"
#include "protocol/reply.h"
#include "server/server.h"

#define LIFETIME 60
/* A container's first processes have lower numbers. */
#define PID_TELLING 100

/* It outlives a search that is abandoned. */
struct alias_read {
    struct call call;
    struct alias_search *search; /* or NULL */
    char key[sizeof((struct alias_search *)0)->key];
};

bool alias_is_likely(uint64_t identity)
{
    return identity >> 32 >= PID_TELLING;
}

static struct alias_search *search_of(struct probe *probe)
{
    return probe->step;
}

static struct slice key_of(const struct alias_search *search)
{
    return (struct slice){search->key, search->key_size};
}

/* NULL if it has left the snapshot. */
static const struct server *candidate_of(const struct alias_search *search)
{
    return search->probe->router->current->endpoints[search->candidate].server;
}

/* Advances to the next server with the same identity, of which there is something to learn. False
 * if there is none. The search does not end at the first alias, since those that are searching too
 * may miss this server. */
static bool next_candidate(struct alias_search *search)
{
    const struct server *server = search->probe->server;
    while ((size_t)++search->candidate < search->probe->router->current->endpoint_count) {
        const struct server *other = candidate_of(search);
        if (other && other != server && other->identity == server->identity &&
            (other->cache != server->cache || !search->has_inherited))
            return true;
    }
    return false;
}

/* This cannot wait for the search's end, when another server may have the candidate's number. */
static void adopt_candidate(struct alias_search *search)
{
    const struct snapshot *snapshot = search->probe->router->current;
    const struct server *alias = candidate_of(search);
    struct server *server = search->probe->server;
    uint64_t cache = server->cache;
    if (cache != alias->cache)
        LOG_LIMITED(LOG_INFO, "servers %s and %s are the same memcached", alias->name,
                    server->name);
    for (size_t i = 0; i < snapshot->endpoint_count; i++) {
        struct server *other = snapshot->endpoints[i].server;
        if (other && other->cache == cache)
            other->cache = alias->cache;
    }
    /* An alias that has just joined too says nothing of whether the items are old. */
    search->has_inherited |= !alias->has_joined;
    server->has_joined &= alias->has_joined;
    invalidation_alias_found(server, alias);
}

/* An address that has been replaced is often closed at once. */
static void guess(struct alias_search *search)
{
    const struct endpoint *other = &search->probe->router->current->endpoints[search->candidate];
    if (!other->is_listed && alias_is_likely(other->server->identity))
        adopt_candidate(search);
}

static void on_deleted(struct probe *probe, const struct reply *reply)
{
    (void)reply;
    search_of(probe)->then(probe, true);
}

static void read_next(struct alias_search *search);

static void on_read(struct call *call, const struct reply *reply)
{
    struct alias_read *read = CONTAINER_OF(call, struct alias_read, call);
    struct alias_search *search = read->search;
    free(read);
    if (!search)
        return;
    search->read = NULL;
    /* If it has left, that may be for an address which the search has passed. */
    if (!candidate_of(search))
        search->candidate = SERVER_MAP_NO_ENDPOINT;
    else if (!reply)
        guess(search);
    else if (reply->kind == REPLY_VALUE)
        adopt_candidate(search);
    read_next(search);
}

static void read_next(struct alias_search *search)
{
    struct probe *probe = search->probe;
    struct request request;
    if (!next_candidate(search)) {
        request_init_delete(&request, key_of(search));
        probe_send(probe, &request, on_deleted);
        return;
    }
    struct alias_read *read = search->read = must_calloc(1, sizeof *read);
    struct backend *backend = router_backend(probe->router, search->candidate);
    read->search = search;
    read->call.finish = on_read;
    read->call.key = slice_between(read->key, put_slice(read->key, key_of(search)));
    request_init(&request, &verbs[VERB_GET], read->call.key);
    if (!backend || candidate_of(search)->is_out ||
        !backend_submit(backend, &read->call, &request, probe->timeout))
        on_read(&read->call, NULL);
}

static void on_stored(struct probe *probe, const struct reply *reply)
{
    struct alias_search *search = search_of(probe);
    search->candidate = SERVER_MAP_NO_ENDPOINT;
    if (reply && reply->kind == REPLY_STORED) {
        read_next(search);
        return;
    }
    while (reply && next_candidate(search))
        guess(search);
    search->then(probe, reply != NULL);
}

void alias_search(struct alias_search *search, struct probe *probe, probe_ending *then)
{
    *search =
        (struct alias_search){.probe = probe, .then = then, .candidate = SERVER_MAP_NO_ENDPOINT};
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

void alias_search_abandon(struct alias_search *search)
{
    if (search->read)
        search->read->search = NULL;
}
