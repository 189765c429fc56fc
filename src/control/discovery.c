#include "control/discovery.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "control/expansion.h"
#include "control/names.h"
#include "net/loop.h"

struct discovery {
    struct names *names;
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

struct discovery *discovery_new(struct loop *loop, struct names *names,
                                void (*on_news)(void *context), void *context)
{
    struct discovery *discovery = must_calloc(1, sizeof *discovery);
    *discovery = (struct discovery){.names = names, .on_news = on_news, .context = context};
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
    discovery->is_due |= names_take_discovery(discovery->names);
    return discovery->is_due;
}

static const struct resolver_answer *records_of(void *names, const struct config_server *entry)
{
    return names_records(names, entry);
}

static void warn(void *names, char *text)
{
    (void)names;
    LOG_LIMITED(LOG_WARNING, "%s", text);
    free(text);
}

bool discovery_expand(struct discovery *discovery, const struct layout *layout,
                      const struct config *served, struct layout_changes *changes)
{
    names_take_discovery(discovery->names);
    discovery->is_due = false;
    struct expansion expansion = {
        .layout = layout,
        .only_pool = CONFIG_NO_POOL,
        .before = served,
        .now = clock_now(),
        .records = records_of,
        .warn = warn,
        .context = discovery->names,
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
