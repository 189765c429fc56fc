#include "control/names.h"

#include <event2/event.h>
#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "net/loop.h"
#include "net/resolver.h"
#include "route/layout.h"

#define TTL_MIN SECOND
#define TTL_MAX (30 * SECOND)
#define QUICK_RETRIES 30
#define QUICK_RETRY SECOND
#define SLOW_RETRY (5 * SECOND)
#define FIRST_ANSWER_WAIT SECOND
/* Hundreds of queries at once would overflow the DNS server's socket. */
#define BATCH_MAX 32
#define BATCH_PERIOD (10 * MILLISECOND)
#define NEVER INT64_MAX

enum use {
    USE_SERVER = 1,
    USE_DISCOVERY = 2,
    USE_LEAVER = 4, /* a target that has left DNS: its address is kept, and not asked for */
};

struct name {
    char *host;
    bool is_srv;
    struct names *names;
    struct list link;
    struct resolver_answer records; /* the last good answer */
    struct socket_address address;  /* the one of them that is in use */
    int64_t awaited_until;          /* 0 after its first answer */
    int64_t due_at;
    unsigned uses;
    unsigned failures; /* in a row */
    bool is_asking;
};

struct names {
    struct loop *loop;
    struct resolver *resolver; /* NULL until a name needs it */
    struct socket_address server;
    struct list all; /* the one asked for last is at the end */
    void *by_host;
    struct event *timer;
    int64_t timer_at;
    int64_t next_batch_at;
    uint64_t failures;
    bool has_changed;
    bool has_discovery;
    struct task news;
    void (*on_news)(void *context);
    void *context;
};

/* The set of names */

static int compare_names(const void *left, const void *right)
{
    const struct name *a = left;
    const struct name *b = right;
    return a->is_srv != b->is_srv ? a->is_srv - b->is_srv : strcmp(a->host, b->host);
}

static struct name *find(const struct names *names, char *host, bool is_srv)
{
    struct name **found =
        tfind(&(struct name){.host = host, .is_srv = is_srv}, &names->by_host, compare_names);
    return found ? *found : NULL;
}

static void forget(struct name *name)
{
    tdelete(name, &name->names->by_host, compare_names);
    list_remove(&name->link);
    resolver_answer_fini(&name->records);
    free(name->host);
    free(name);
}

static bool is_followed(const struct name *name)
{
    return name->uses & (USE_SERVER | USE_DISCOVERY);
}

static void wake_by(struct names *names, int64_t time)
{
    if (time >= names->timer_at)
        return;
    names->timer_at = time;
    loop_set_timer(names->timer, time - loop_now(names->loop));
}

static void ask_at(struct name *name, int64_t time)
{
    name->due_at = time;
    wake_by(name->names, MAX(time, name->names->next_batch_at));
}

static struct name *use_name(struct names *names, char *host, bool is_srv, enum use use)
{
    struct name *name = find(names, host, is_srv);
    if (!name) {
        name = must_calloc(1, sizeof *name);
        *name = (struct name){.host = must(strdup(host)), .is_srv = is_srv, .names = names};
        list_append(&names->all, &name->link);
        must(tsearch(name, &names->by_host, compare_names));
    }
    name->uses |= use;
    return name;
}

/* A name that was not being followed has no answer, or an old one, so a new one is waited for. */
static struct name *follow(struct names *names, char *host, bool is_srv, enum use use)
{
    struct name *name = use_name(names, host, is_srv, 0);
    if (!is_followed(name)) {
        name->awaited_until = loop_now(names->loop) + FIRST_ANSWER_WAIT;
        ask_at(name, loop_now(names->loop));
    }
    name->uses |= use;
    return name;
}

static void each_target(struct name *name,
                        struct name *(*visit)(struct names *, char *, bool, enum use))
{
    for (size_t i = 0; i < name->records.target_count; i++) {
        struct address target;
        if (!address_init(&target, name->records.targets[i], NULL) && target.kind == ADDRESS_NAME)
            visit(name->names, target.host, false, USE_SERVER);
        address_fini(&target);
    }
}

/* Answers */

/* A name with several addresses stays on the one that it has. */
static void choose_address(struct name *name)
{
    const struct resolver_answer *records = &name->records;
    for (size_t i = 0; i < records->address_count; i++) {
        if (socket_address_compare(&records->addresses[i], &name->address) == 0)
            return;
    }
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    socket_address_format(records->addresses, text);
    *strrchr(text, ':') = '\0';
    if (name->address.size > 0 && name->uses & USE_SERVER)
        LOG_LIMITED(LOG_INFO, "%s has moved to %s", name->host, text);
    name->address = records->addresses[0];
    name->names->has_changed |= name->uses != USE_DISCOVERY;
}

static void take_records(struct name *name, struct resolver_answer *answer)
{
    if (name->failures > 0)
        LOG_LIMITED(LOG_INFO, "resolved %s", name->host);
    name->failures = 0;
    ask_at(name, loop_now(name->names->loop) + MAX(TTL_MIN, MIN(answer->ttl, TTL_MAX)));
    if (resolver_answers_agree(&name->records, answer))
        return;
    resolver_answer_fini(&name->records);
    name->records = *answer;
    *answer = (struct resolver_answer){0};
    name->names->has_discovery |= (name->uses & USE_DISCOVERY) != 0;
    if (!name->is_srv)
        choose_address(name);
    else if (is_followed(name))
        each_target(name, follow);
}

static const char *consequence_of_failure(const struct name *name)
{
    bool is_known = name->records.address_count + name->records.target_count > 0;
    if (name->uses & USE_DISCOVERY)
        return is_known ? "it keeps its last servers" : "it gives no servers until it does";
    return is_known ? "it keeps its last address" : "its keys miss until it does";
}

static void take_failure(struct name *name, const char *error)
{
    if (name->failures++ == 0)
        LOG_LIMITED(LOG_WARNING, "cannot resolve %s: %s; %s", name->host, error,
                    consequence_of_failure(name));
    name->names->failures++;
    ask_at(name, loop_now(name->names->loop) +
                     (name->failures <= QUICK_RETRIES ? QUICK_RETRY : SLOW_RETRY));
}

static void on_answer(void *context, struct resolver_answer *answer)
{
    struct name *name = context;
    name->is_asking = false;
    name->awaited_until = 0;
    if (answer->error)
        take_failure(name, answer->error);
    else
        take_records(name, answer);
    loop_defer(name->names->loop, PHASE_CLIENTS, &name->names->news);
}

/* Asking */

static void ask(struct name *name)
{
    struct names *names = name->names;
    list_remove(&name->link);
    list_append(&names->all, &name->link);
    name->is_asking = true;
    if (!names->resolver)
        names->resolver = resolver_new(names->loop, &names->server);
    if (!names->resolver)
        on_answer(name, &(struct resolver_answer){.error = "there is no resolver"});
    else if (name->is_srv)
        resolver_find_targets(names->resolver, name->host, on_answer, name);
    else
        resolver_find(names->resolver, name->host, &name->records, on_answer, name);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct names *names = argument;
    int64_t now = loop_now(names->loop);
    names->timer_at = NEVER;
    names->next_batch_at = now + BATCH_PERIOD;
    struct name *batch[BATCH_MAX];
    size_t count = 0;
    LIST_EACH (link, &names->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (name->awaited_until > now)
            wake_by(names, MAX(name->awaited_until, names->next_batch_at));
        if (!is_followed(name) || name->is_asking)
            continue;
        if (name->due_at <= now && count < BATCH_MAX)
            batch[count++] = name;
        else
            ask_at(name, name->due_at);
    }
    for (size_t i = 0; i < count; i++)
        ask(batch[i]);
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
    *names =
        (struct names){.loop = loop, .timer_at = NEVER, .on_news = on_news, .context = context};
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

/* Configurations */

/* The next lookup makes another. Those under way are lost, so this is not done without need:
 * frequent reloads would never let a slow DNS server answer. */
static void drop_resolver(struct names *names)
{
    resolver_free(names->resolver);
    names->resolver = NULL;
    LIST_EACH (link, &names->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        name->is_asking = false;
        ask_at(name, loop_now(names->loop));
    }
}

static void use_server(struct names *names, const struct socket_address *server)
{
    if (socket_address_compare(server, &names->server) != 0)
        drop_resolver(names);
    names->server = *server;
}

static void each_host(struct names *names, const struct config *config,
                      struct name *(*visit)(struct names *, char *, bool, enum use))
{
    for (size_t p = 0; p < config->pool_count; p++) {
        for (size_t s = 0; s < config->pools[p].server_count; s++) {
            const struct config_server *server = &config->pools[p].servers[s];
            if (server->address.kind != ADDRESS_NAME)
                continue;
            enum use use = server->discovery != DISCOVERY_NONE ? USE_DISCOVERY : USE_SERVER;
            each_target(visit(names, server->address.host, server->discovery == DISCOVERY_SRV,
                              server->left_at != 0 ? USE_LEAVER : use),
                        visit);
        }
    }
}

void names_request(struct names *names, const struct layout *layout)
{
    use_server(names, &layout_written(layout)->resolver);
    if (names->resolver && resolver_is_outdated(names->resolver))
        drop_resolver(names);
    each_host(names, layout_written(layout), follow);
    LIST_EACH (link, &names->all)
        ask_at(CONTAINER_OF(link, struct name, link), loop_now(names->loop));
}

void names_request_previous(struct names *names, const struct layout *layout)
{
    const struct config *config = layout_written(layout);
    for (size_t p = 0; p < config->pool_count; p++) {
        const struct config_previous *previous = &config->pools[p].previous;
        size_t count = config_previous_holds(previous, time(NULL)) ? previous->server_count : 0;
        for (size_t s = 0; s < count; s++) {
            if (previous->servers[s].address.kind == ADDRESS_NAME)
                follow(names, previous->servers[s].address.host, false, USE_SERVER);
        }
    }
}

bool names_are_ready(const struct names *names)
{
    LIST_EACH (link, &names->all) {
        if (CONTAINER_OF(link, struct name, link)->awaited_until > loop_now(names->loop))
            return false;
    }
    return true;
}

void names_keep_only(struct names *names, const struct layout *layout)
{
    use_server(names, &layout_written(layout)->resolver);
    LIST_EACH (link, &names->all)
        CONTAINER_OF(link, struct name, link)->uses = 0;
    each_host(names, layout_written(layout), use_name);
    each_host(names, layout_config(layout), use_name);
    LIST_EACH (link, &names->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (name->uses == 0 && !name->is_asking)
            forget(name);
    }
}

/* What is known */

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
    *resolved = find(names, server->host, false)->address;
    socket_address_set_port(resolved, server->port);
    return resolved->size > 0;
}

bool names_take_discovery(struct names *names)
{
    bool has_discovery = names->has_discovery;
    names->has_discovery = false;
    return has_discovery;
}

const struct resolver_answer *names_records(const struct names *names,
                                            const struct config_server *entry)
{
    return &find(names, entry->address.host, entry->discovery == DISCOVERY_SRV)->records;
}

uint64_t names_count_failures(const struct names *names)
{
    return names->failures;
}
