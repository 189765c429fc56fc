/*   ADD --> ADDED -- another proxy has it --> release the rest, and return
 *    ^ |      |
 *    +-|------+ the next server
 *      +-- none is left --> return                                           */
#include "copies/lease.h"

#include <xxhash.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "config/config.h"
#include "protocol/reply.h"
#include "server/server.h"

/* In seconds. It only matters if the holder dies, and outside a cluster nobody waits for a lease
 * for longer than one second. A server counts whole seconds, so it may end one early. */
#define LIFETIME 3

enum state {
    ADD,
    ADDED,
};

/* Its holder has two calls to make before the one that the lease guards. */
static int64_t time_to_use(const struct key_op *op)
{
    return 2 * key_op_pool(op)->timeout;
}

/* In a cluster nobody goes on without it, so it lasts until a holder that was paused just before
 * that call has lost its permit. */
static int32_t lifetime_of(const struct key_op *op)
{
    int64_t needed = time_to_use(op) + op->router->group->agreement.permit_length;
    return op->snapshot->is_shared ? (int32_t)((needed + SECOND - 1) / SECOND) + 1 : LIFETIME;
}

static int64_t age_of(const struct lease *lease)
{
    return clock_now() - lease->taken_at;
}

bool lease_is_old(const struct key_op *op, const struct lease *lease)
{
    return op->snapshot->is_shared && age_of(lease) > time_to_use(op);
}

/* All proxies take the servers in one order, so the first that two of them share decides. */
static uint64_t rank_of(const struct key_op *op, int endpoint)
{
    return key_op_server(op, endpoint)->cas_offset + 1;
}

/* The server of the lease whose rank comes next after `rank`, or SERVER_MAP_NO_ENDPOINT. */
static int next_server(const struct key_op *op, const struct lease *lease, uint64_t rank)
{
    if (lease->source != SERVER_MAP_NO_ENDPOINT)
        return rank_of(op, lease->source) > rank ? lease->source : SERVER_MAP_NO_ENDPOINT;
    const struct destination *destination = &op->destination;
    int next = rank_of(op, destination->home) > rank ? destination->home : SERVER_MAP_NO_ENDPOINT;
    for (unsigned i = 0; i < destination->other_count; i++) {
        int endpoint = destination->others[i].endpoint;
        if (destination->others[i].is_readable && rank_of(op, endpoint) > rank &&
            (next == SERVER_MAP_NO_ENDPOINT || rank_of(op, endpoint) < rank_of(op, next)))
            next = endpoint;
    }
    return next;
}

static int add(struct key_op *op)
{
    struct lease *lease = CONTAINER_OF(op->machine, struct lease, machine);
    lease->asked = next_server(op, lease, lease->reached);
    lease->is_granted = lease->asked == SERVER_MAP_NO_ENDPOINT;
    if (lease->is_granted)
        return key_op_return(op);
    struct request request;
    request_init(&request, &verbs[VERB_ADD], (struct slice){lease->key, lease->key_size});
    request.value = SLICE("");
    request.exptime = lifetime_of(op);
    return key_op_send(op, lease->asked, &request, ADDED);
}

static int added(struct key_op *op)
{
    struct lease *lease = CONTAINER_OF(op->machine, struct lease, machine);
    if (op->reply ? op->reply->kind == REPLY_NOT_STORED : op->snapshot->is_shared) {
        lease_release(op, lease);
        return key_op_return(op);
    }
    lease->reached = rank_of(op, lease->asked);
    return ADD;
}

int lease_take(struct key_op *op, struct lease *lease, int source, int next)
{
    static key_op_state *const states[] = {[ADD] = add, [ADDED] = added};
    lease->source = source;
    lease->taken_at = loop_now(op->router->loop);
    char *end =
        put_slice(lease->key, source == SERVER_MAP_NO_ENDPOINT ? SLICE(RESERVED_PREFIX "lease:")
                                                               : SLICE(RESERVED_PREFIX "move:"));
    end = put_number(end, XXH3_64bits(op->parent->key.data, op->parent->key.size));
    lease->key_size = (size_t)(end - lease->key);
    return key_op_call(op, &lease->machine, states, next);
}

/* Releasing. These calls outlive the operation, and a lease that cannot be deleted runs out. */

struct release {
    struct call call;
    struct heap *heap;
    char key[LEASE_KEY_SIZE];
};

static void on_released(struct call *call, const struct reply *reply)
{
    (void)reply;
    struct release *release = CONTAINER_OF(call, struct release, call);
    heap_put(release->heap, release, sizeof *release);
}

void lease_release(struct key_op *op, struct lease *lease)
{
    struct heap *heap = &op->router->loop->heap;
    /* It may be another proxy's by now. */
    if (lease->reached != 0 && age_of(lease) > (lifetime_of(op) - 1) * SECOND)
        lease->reached = 0;
    for (uint64_t rank = 0; rank < lease->reached;) {
        int endpoint = next_server(op, lease, rank);
        rank = rank_of(op, endpoint);
        struct release *release = heap_get(heap, sizeof *release);
        *release = (struct release){
            .call = {.finish = on_released, .key = {release->key, lease->key_size}}, .heap = heap};
        memcpy(release->key, lease->key, lease->key_size);
        struct request request;
        request_init_delete(&request, release->call.key);
        struct backend *backend = router_backend(op->router, endpoint);
        if (!backend ||
            !backend_submit(backend, &release->call, &request, key_op_pool(op)->timeout))
            on_released(&release->call, NULL);
    }
    lease->reached = 0;
}
