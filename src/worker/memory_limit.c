#include "worker/memory_limit.h"

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "client/client.h"
#include "config/config.h"
#include "route/snapshot.h"

/* The shared total is written only when a worker's part is off by this much. */
#define DRIFT (128U << 10)
/* Memory goes back to the system once use has fallen this far from its peak. */
#define TRIM_FROM (8U << 20)
#define TRIM_PERIOD SECOND

static void on_trim_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct heap *heap = argument;
    heap_trim(heap);
}

void memory_limit_init(struct memory_limit *memory, struct client_host *host, _Atomic size_t *total,
                       unsigned workers)
{
    struct loop *loop = host->router->loop;
    *memory = (struct memory_limit){.host = host, .workers = workers};
    memory->total = total;
    memory->trim_timer = must(evtimer_new(loop->base, on_trim_timer, &loop->heap));
}

void memory_limit_fini(struct memory_limit *memory)
{
    event_free(memory->trim_timer);
}

/* Returns the total. */
static size_t publish(struct memory_limit *memory, const struct heap *heap)
{
    size_t change = heap->used - memory->published;
    memory->published = heap->used;
    return atomic_fetch_add(memory->total, change) + change;
}

struct weighing {
    void *heaviest;
    size_t most;
    size_t total;
};

static void weigh(struct weighing *weighing, void *connection, size_t weight)
{
    weighing->total += weight;
    if (weight > weighing->most) {
        weighing->heaviest = connection;
        weighing->most = weight;
    }
}

/* Returns false if no connection holds anything. */
static bool shed_heaviest(struct client_host *host)
{
    struct weighing clients = {0};
    struct weighing backends = {0};
    LIST_EACH (link, &host->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        weigh(&clients, client, client_weight(client));
    }
    for (size_t i = 0; i < host->router->link_count; i++) {
        struct backend *backend = host->router->links[i].backend;
        weigh(&backends, backend, backend ? backend_weight(backend) : 0);
    }
    /* Dropping a backend fails bystanders' requests, so it is only for when clients hold less. */
    if (backends.total > clients.total) {
        backend_shed(backends.heaviest, "its backlog took the proxy past limits.memory");
    } else if (clients.heaviest) {
        session_complain(&((struct client *)clients.heaviest)->session, REFUSAL_MEMORY,
                         "it holds the most, and the proxy is past limits.memory");
        client_close(clients.heaviest);
    }
    return backends.total + clients.total > 0;
}

bool memory_limit_enforce(struct memory_limit *memory)
{
    const struct router *router = memory->host->router;
    if (!router->current)
        return false;
    struct heap *heap = &router->loop->heap;
    size_t limit = router->current->config->limits.memory;
    size_t total = publish(memory, heap);
    while (total > limit && heap->used > limit / memory->workers && shed_heaviest(memory->host))
        total = publish(memory, heap);

    memory->host->windows.is_tight = total > limit / 2;
    if (heap->peak - heap->used >= TRIM_FROM && !evtimer_pending(memory->trim_timer, NULL))
        loop_set_timer(memory->trim_timer, TRIM_PERIOD);
    return total > limit;
}

bool memory_limit_review(struct memory_limit *memory)
{
    size_t used = memory->host->router->loop->heap.used;
    bool has_grown = used > memory->published + DRIFT;
    bool has_shrunk = used + DRIFT < memory->published || (used == 0 && memory->published > 0);
    return (has_grown || has_shrunk || memory->host->windows.is_tight) &&
           memory_limit_enforce(memory) && has_grown;
}
