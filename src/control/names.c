#include "control/names.h"

#include <event2/event.h>
#include <search.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "net/loop.h"
#include "net/resolver.h"

#define RETRY_PERIOD SECOND
#define FIRST_ANSWER_WAIT SECOND

struct name {
    char *host;
    struct names *names;
    struct list link;
    struct socket_address address; /* empty until it has resolved */
    int64_t awaited_until;         /* 0 after its first answer */
    bool is_wanted;
    bool is_asking;
    bool is_failing;
};

struct names {
    struct loop *loop;
    struct resolver *resolver; /* NULL until a name needs it */
    struct socket_address server;
    struct list all;
    void *by_host;
    struct event *timer;
    bool has_changed;
    struct task news;
    void (*on_news)(void *context);
    void *context;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct name *)a)->host, ((const struct name *)b)->host);
}

static struct name *find(const struct names *names, char *host)
{
    struct name **found = tfind(&(struct name){.host = host}, &names->by_host, compare_names);
    return found ? *found : NULL;
}

static void forget(struct name *name)
{
    tdelete(name, &name->names->by_host, compare_names);
    list_remove(&name->link);
    free(name->host);
    free(name);
}

/* A name with several addresses stays on the one that it has. */
static void choose_address(struct name *name, const struct resolver_answer *answer)
{
    for (size_t i = 0; i < answer->count && name->address.size > 0; i++) {
        if (socket_address_compare(&answer->addresses[i], &name->address) == 0)
            return;
    }
    name->address = answer->addresses[0];
    name->names->has_changed = true;
}

static void on_answer(void *context, const struct resolver_answer *answer)
{
    struct name *name = context;
    if (answer->error && !name->is_failing)
        LOG_LIMITED(LOG_WARNING, "cannot resolve %s: %s; %s", name->host, answer->error,
                    name->address.size > 0 ? "it keeps its last address"
                                           : "its keys miss until it does");
    if (!answer->error && name->is_failing)
        LOG_LIMITED(LOG_INFO, "resolved %s", name->host);
    if (!answer->error)
        choose_address(name, answer);
    name->is_failing = answer->error != NULL;
    name->is_asking = false;
    name->awaited_until = 0;
    loop_defer(name->names->loop, PHASE_CLIENTS, &name->names->news);
}

static void ask(struct name *name)
{
    struct names *names = name->names;
    if (!evtimer_pending(names->timer, NULL))
        loop_set_timer(names->timer, RETRY_PERIOD);
    if (!names->resolver)
        names->resolver = resolver_new(names->loop, &names->server);
    if (names->resolver && !name->is_asking) {
        name->is_asking = true;
        resolver_find(names->resolver, name->host, on_answer, name);
    }
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct names *names = argument;
    LIST_EACH (link, &names->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (name->is_wanted && (name->address.size == 0 || name->is_failing))
            ask(name);
    }
    loop_defer(names->loop, PHASE_CLIENTS, &names->news);
}

static void tell_news(struct task *task)
{
    struct names *names = CONTAINER_OF(task, struct names, news);
    names->on_news(names->context);
}

struct names *names_new(struct loop *loop, void (*on_news)(void *context), void *context)
{
    struct names *names = must_calloc(1, sizeof *names);
    *names = (struct names){.loop = loop, .on_news = on_news, .context = context};
    list_init(&names->all);
    task_init(&names->news, tell_news);
    names->timer = must(evtimer_new(loop->base, on_timer, names));
    return names;
}

void names_free(struct names *names)
{
    resolver_free(names->resolver);
    LIST_EACH (link, &names->all)
        forget(CONTAINER_OF(link, struct name, link));
    task_cancel(&names->news);
    event_free(names->timer);
    free(names);
}

static void use_server(struct names *names, const struct socket_address *server)
{
    if (socket_address_compare(server, &names->server) == 0)
        return;
    resolver_free(names->resolver);
    names->resolver = NULL;
    names->server = *server;
    LIST_EACH (link, &names->all)
        CONTAINER_OF(link, struct name, link)->is_asking = false;
}

static void each_host(struct names *names, const struct config *config,
                      void (*visit)(struct names *names, char *host))
{
    for (size_t p = 0; p < config->pool_count; p++) {
        for (size_t s = 0; s < config->pools[p].server_count; s++) {
            const struct address *address = &config->pools[p].servers[s].address;
            if (address->kind == ADDRESS_NAME)
                visit(names, address->host);
        }
    }
}

static void request_host(struct names *names, char *host)
{
    struct name *name = find(names, host);
    if (!name) {
        name = must_calloc(1, sizeof *name);
        *name = (struct name){.host = must(strdup(host)), .names = names};
        name->awaited_until = loop_now(names->loop) + FIRST_ANSWER_WAIT;
        list_append(&names->all, &name->link);
        must(tsearch(name, &names->by_host, compare_names));
        loop_set_timer(names->timer, FIRST_ANSWER_WAIT + 10 * MILLISECOND);
    }
    name->is_wanted = true;
    ask(name);
}

void names_request(struct names *names, const struct config *config)
{
    use_server(names, &config->resolver);
    each_host(names, config, request_host);
}

bool names_are_ready(const struct names *names)
{
    LIST_EACH (link, &names->all) {
        if (CONTAINER_OF(link, struct name, link)->awaited_until > loop_now(names->loop))
            return false;
    }
    return true;
}

static void keep_host(struct names *names, char *host)
{
    find(names, host)->is_wanted = true;
}

void names_keep_only(struct names *names, const struct config *config)
{
    use_server(names, &config->resolver);
    LIST_EACH (link, &names->all)
        CONTAINER_OF(link, struct name, link)->is_wanted = false;
    each_host(names, config, keep_host);
    LIST_EACH (link, &names->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (!name->is_wanted && !name->is_asking)
            forget(name);
    }
}

bool names_take_change(struct names *names)
{
    bool has_changed = names->has_changed;
    names->has_changed = false;
    return has_changed;
}

bool names_resolve(const struct names *names, const struct address *server,
                   struct socket_address *resolved)
{
    if (server->kind != ADDRESS_NAME) {
        *resolved = server->socket;
        return true;
    }
    *resolved = find(names, server->host)->address;
    socket_address_set_port(resolved, server->port);
    return resolved->size > 0;
}
