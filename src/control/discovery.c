#include "control/discovery.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "control/dns_cache.h"
#include "control/expansion.h"
#include "net/loop.h"

struct discovery {
    struct dns_cache *dns_cache;
    struct event *timer;
    bool is_due;
    void (*on_news)(void *context);
    void *context;
};

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct discovery *discovery = argument;
    discovery->is_due = true;
    discovery->on_news(discovery->context);
}

struct discovery *discovery_new(struct loop *loop, struct dns_cache *dns_cache,
                                void (*on_news)(void *context), void *context)
{
    struct discovery *discovery = must_calloc(1, sizeof *discovery);
    *discovery = (struct discovery){.dns_cache = dns_cache, .on_news = on_news, .context = context};
    discovery->timer = must(evtimer_new(loop->base, on_timer, discovery));
    return discovery;
}

void discovery_free(struct discovery *discovery)
{
    event_free(discovery->timer);
    free(discovery);
}

bool discovery_is_due(struct discovery *discovery)
{
    discovery->is_due |= dns_cache_take_discovery(discovery->dns_cache);
    return discovery->is_due;
}

static const struct resolver_answer *records_of(void *dns_cache, const struct config_server *entry)
{
    return dns_cache_records(dns_cache, entry);
}

static void warn(void *dns_cache, char *text)
{
    (void)dns_cache;
    LOG_LIMITED(LOG_WARNING, "%s", text);
    free(text);
}

bool discovery_expand(struct discovery *discovery, const struct ring_set *ring_set,
                      const struct config *served, struct ring_set_changes *changes)
{
    dns_cache_take_discovery(discovery->dns_cache);
    discovery->is_due = false;
    struct expansion expansion = {
        .ring_set = ring_set,
        .only_pool = CONFIG_NO_POOL,
        .before = served,
        .now = clock_now(),
        .records = records_of,
        .warn = warn,
        .context = discovery->dns_cache,
    };
    bool fits = expansion_run(&expansion);
    /* The timer's clock is coarser than ours. */
    if (expansion.grace_ends_at != 0)
        loop_set_timer(discovery->timer,
                       expansion.grace_ends_at - expansion.now + 10 * MILLISECOND);
    *changes = expansion.changes;
    return fits;
}

void discovery_retry(struct discovery *discovery)
{
    loop_set_timer(discovery->timer, SECOND);
}
