#include "proxy/budget.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "proxy/backend.h"
#include "proxy/client.h"
#include "proxy/crew.h"
#include "proxy/worker.h"
#include "route/routing.h"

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

void budget_init(struct worker *worker)
{
    worker->budget = (struct budget){
        .trim_timer = must(evtimer_new(worker->loop.base, on_trim_timer, &worker->loop.heap)),
    };
}

void budget_fini(struct worker *worker)
{
    event_free(worker->budget.trim_timer);
}

/* Returns the total. */
static size_t publish(struct worker *worker)
{
    size_t change = worker->loop.heap.used - worker->budget.published;
    worker->budget.published = worker->loop.heap.used;
    return atomic_fetch_add(&worker->crew->buffered, change) + change;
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
static bool shed_heaviest(struct worker *worker)
{
    struct weighing clients = {0};
    struct weighing backends = {0};
    LIST_EACH (link, &worker->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        weigh(&clients, client, client_weight(client));
    }
    for (size_t i = 0; i < worker->router.link_count; i++) {
        struct backend *backend = worker->router.links[i].backend;
        weigh(&backends, backend, backend ? backend_weight(backend) : 0);
    }
    /* Dropping a backend fails bystanders' requests, so it is only for when clients hold less. */
    if (backends.total > clients.total) {
        backend_shed(backends.heaviest, "its backlog took the proxy past limits.memory");
    } else if (clients.heaviest) {
        client_complain(clients.heaviest, REFUSAL_MEMORY,
                        "it holds the most, and the proxy is past limits.memory");
        client_close(clients.heaviest);
    }
    return backends.total + clients.total > 0;
}

/* Returns true if the process is still past the limit. */
static bool enforce(struct worker *worker)
{
    if (!worker->router.current)
        return false;
    struct heap *heap = &worker->loop.heap;
    size_t limit = worker->router.current->config->limits.memory;
    size_t total = publish(worker);
    while (total > limit && heap->used > limit / worker->crew->worker_count &&
           shed_heaviest(worker))
        total = publish(worker);

    worker->windows.is_tight = total > limit / 2;
    if (heap->peak - heap->used >= TRIM_FROM && !evtimer_pending(worker->budget.trim_timer, NULL))
        loop_try_timer(worker->budget.trim_timer, TRIM_PERIOD);
    return total > limit;
}

void budget_enforce(struct worker *worker)
{
    enforce(worker);
}

void budget_review(struct worker *worker)
{
    const struct budget *budget = &worker->budget;
    size_t used = worker->loop.heap.used;
    bool has_grown = used > budget->published + DRIFT;
    bool has_shrunk = used + DRIFT < budget->published || (used == 0 && budget->published > 0);
    if ((has_grown || has_shrunk || worker->windows.is_tight) && enforce(worker) && has_grown)
        crew_nudge(worker->crew);
}
