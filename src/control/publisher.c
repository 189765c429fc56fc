#include "control/publisher.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "config/config.h"
#include "control/listeners.h"
#include "control/names.h"
#include "control/previous.h"
#include "upkeep/handover.h"
#include "upkeep/health.h"

/* For routing_new. */
struct resolution {
    const struct names *names;
    const struct config *config;
};

static bool resolve(void *context, const struct address *server, struct socket_address *resolved)
{
    const struct resolution *resolution = context;
    const struct config *config = resolution->config;
    if (!names_resolve(resolution->names, server, resolved))
        return false;
    for (size_t i = 0; server->kind == ADDRESS_NAME && i < config->listener_count; i++) {
        if (socket_address_reaches(resolved, &config->listeners[i].address.socket)) {
            LOG_LIMITED(LOG_ERROR, "server %s is this proxy's own listener; its keys miss",
                        server->text);
            return false;
        }
    }
    return true;
}

static struct routing *build_routing(struct publisher *publisher, struct layout *layout,
                                     const struct routing *previous)
{
    struct resolution resolution = {publisher->names, layout_config(layout)};
    size_t listener_count;
    int *listener_pools = listeners_pools(publisher->listeners, resolution.config, &listener_count);
    struct routing *routing = routing_new(&(struct routing_plan){
        .layout = layout,
        .previous = previous,
        .router_count = crew_router_count(publisher->crew),
        .book = &publisher->crew->book,
        .budget = &publisher->crew->journals,
        .listener_pools = listener_pools,
        .listener_count = listener_count,
        .resolve = resolve,
        .context = &resolution,
    });
    free(listener_pools);
    return routing;
}

/* The routing of the pools' `previous` blocks, or NULL. */
static struct routing *build_inherited(struct publisher *publisher, const struct layout *layout)
{
    struct layout *earlier = previous_derive(layout);
    if (!earlier)
        return NULL;
    struct routing *routing = build_routing(publisher, earlier, NULL);
    layout_release(earlier);
    previous_warn_of_unresolved(routing);
    return routing;
}

/* `before` is the routing in use, or at the start what build_inherited gave. */
static char *install(struct publisher *publisher, struct layout *layout,
                     const struct routing *before)
{
    struct routing *routing = build_routing(publisher, layout, before);
    names_take_change(publisher->names);
    char *handover = handover_prepare(publisher->handover, routing, before);
    health_prepare(publisher->health, routing, publisher->routing);
    publisher->previous = publisher->routing;
    publisher->routing = routing;
    crew_install(publisher->crew, routing);
    return handover;
}

char *publisher_publish(struct publisher *publisher, struct layout *layout)
{
    struct routing *inherited = publisher->routing ? NULL : build_inherited(publisher, layout);
    names_keep_only(publisher->names, layout);
    char *handover = install(publisher, layout, inherited ? inherited : publisher->routing);
    routing_free(inherited);
    return handover;
}

void publisher_refresh(struct publisher *publisher)
{
    if (!crew_is_settled(publisher->crew) ||
        !(names_take_change(publisher->names) || health_take_change(publisher->health) ||
          handover_has_change(publisher->handover)))
        return;
    char *handover = install(publisher, publisher->routing->view.layout, publisher->routing);
    if (handover)
        LOG_LIMITED(LOG_INFO, "a server has a new address; %s", handover);
    free(handover);
}

void publisher_hear(struct publisher *publisher, enum crew_report report)
{
    if (report == CREW_COMPLAINT)
        health_hear_complaints(publisher->health);
    if (report == CREW_SETTLED) {
        health_settle(publisher->health);
        handover_settle(publisher->handover);
        routing_free(publisher->previous);
        publisher->previous = NULL;
    }
}

struct publisher *publisher_new(struct crew *crew, struct listeners *listeners, struct names *names,
                                void (*on_news)(void *context), void *context)
{
    struct publisher *publisher = must_calloc(1, sizeof *publisher);
    *publisher = (struct publisher){
        .crew = crew,
        .listeners = listeners,
        .names = names,
        .health = health_new(&crew->router, on_news, context),
        .handover = handover_new(&crew->router, on_news, context),
    };
    return publisher;
}

void publisher_free(struct publisher *publisher)
{
    handover_free(publisher->handover);
    health_free(publisher->health);
    routing_free(publisher->previous);
    routing_free(publisher->routing);
    free(publisher);
}
