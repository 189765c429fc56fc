#include "control/dns_cache.h"

#include <event2/event.h>
#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "base/log.h"
#include "config/config.h"
#include "config/schema/addresses.h"
#include "net/elasticache.h"
#include "net/loop.h"
#include "net/resolver.h"
#include "route/ring_set.h"
#include "state/saved_value.h"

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

/* An ElastiCache endpoint gives targets too, so it is kept as an SRV name that has a port. */
struct name {
    char *host;
    bool is_srv;
    struct elasticache *elasticache; /* or NULL */
    struct dns_cache *cache;
    struct list link;
    struct resolver_answer records; /* the last good answer */
    struct socket_address address;  /* the one of them that is in use */
    int64_t awaited_until;          /* 0 after its first answer */
    int64_t due_at;
    unsigned uses;
    unsigned failures; /* in a row */
    bool is_asking;
    bool is_fresh; /* its answer is from just before an upgrade */
};

struct dns_cache {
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

static struct name *find(const struct dns_cache *cache, char *host, bool is_srv)
{
    struct name **found =
        tfind(&(struct name){.host = host, .is_srv = is_srv}, &cache->by_host, compare_names);
    return found ? *found : NULL;
}

static void forget(struct name *name)
{
    tdelete(name, &name->cache->by_host, compare_names);
    list_remove(&name->link);
    resolver_answer_fini(&name->records);
    elasticache_free(name->elasticache);
    free(name->host);
    free(name);
}

static bool is_followed(const struct name *name)
{
    return name->uses & (USE_SERVER | USE_DISCOVERY);
}

static void wake_by(struct dns_cache *cache, int64_t time)
{
    if (time >= cache->timer_at)
        return;
    cache->timer_at = time;
    loop_set_timer(cache->timer, time - loop_now(cache->loop));
}

static void ask_at(struct name *name, int64_t time)
{
    name->due_at = time;
    wake_by(name->cache, MAX(time, name->cache->next_batch_at));
}

static struct name *use_name(struct dns_cache *cache, char *host, bool is_srv, enum use use)
{
    struct name *name = find(cache, host, is_srv);
    if (!name) {
        name = must_calloc(1, sizeof *name);
        *name = (struct name){.host = must(strdup(host)), .is_srv = is_srv, .cache = cache};
        list_append(&cache->all, &name->link);
        must(tsearch(name, &cache->by_host, compare_names));
    }
    name->uses |= use;
    return name;
}

/* A name that was not being followed has no answer, or an old one, so a new one is waited for. */
static struct name *follow(struct dns_cache *cache, char *host, bool is_srv, enum use use)
{
    struct name *name = use_name(cache, host, is_srv, 0);
    if (!is_followed(name)) {
        name->awaited_until = name->is_fresh ? 0 : loop_now(cache->loop) + FIRST_ANSWER_WAIT;
        name->is_fresh = false;
        ask_at(name, loop_now(cache->loop));
    }
    name->uses |= use;
    return name;
}

static void each_target(struct name *name,
                        struct name *(*visit)(struct dns_cache *, char *, bool, enum use))
{
    for (size_t i = 0; i < name->records.target_count; i++) {
        struct address target;
        if (!address_init(&target, name->records.targets[i], NULL) && target.kind == ADDRESS_NAME)
            visit(name->cache, target.host, false, USE_SERVER);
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
    name->cache->has_changed |= name->uses != USE_DISCOVERY;
}

static void take_records(struct name *name, struct resolver_answer *answer)
{
    if (name->failures > 0)
        LOG_LIMITED(LOG_INFO, "%s %s", name->elasticache ? "got the nodes of" : "resolved",
                    name->host);
    name->failures = 0;
    ask_at(name, loop_now(name->cache->loop) + MAX(TTL_MIN, MIN(answer->ttl, TTL_MAX)));
    if (resolver_answers_agree(&name->records, answer))
        return;
    resolver_answer_fini(&name->records);
    name->records = *answer;
    *answer = (struct resolver_answer){0};
    name->cache->has_discovery |= (name->uses & USE_DISCOVERY) != 0;
    if (!name->is_srv)
        choose_address(name);
    else if (is_followed(name))
        each_target(name, follow);
}

/* Until DNS knows a node's name, it has the address that its endpoint gives. */
static void suggest_address(void *context, char *host, const struct socket_address *address)
{
    struct dns_cache *cache = context;
    struct name *name = find(cache, host, false);
    if (!name || name->records.address_count > 0 ||
        socket_address_compare(&name->address, address) == 0)
        return;
    name->address = *address;
    cache->has_changed = true;
}

static const char *consequence_of_failure(const struct name *name)
{
    bool is_known = name->records.address_count + name->records.target_count > 0;
    if (name->uses & USE_DISCOVERY)
        return is_known ? "it keeps its last servers" : "it gives no servers until it does";
    return name->address.size > 0 ? "it keeps its last address" : "its keys miss until it does";
}

static void take_failure(struct name *name, const char *error)
{
    if (name->failures++ == 0)
        LOG_LIMITED(LOG_WARNING, "cannot %s %s: %s; %s",
                    name->elasticache ? "get the nodes of" : "resolve", name->host, error,
                    consequence_of_failure(name));
    name->cache->failures++;
    ask_at(name, loop_now(name->cache->loop) +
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
    if (name->elasticache)
        elasticache_each_named(name->elasticache, suggest_address, name->cache);
    loop_defer(name->cache->loop, PHASE_CLIENTS, &name->cache->news);
}

/* Asking */

static void ask(struct name *name)
{
    struct dns_cache *cache = name->cache;
    list_remove(&name->link);
    list_append(&cache->all, &name->link);
    name->is_asking = true;
    if (!cache->resolver)
        cache->resolver = resolver_new(cache->loop, &cache->server);
    if (!cache->resolver)
        on_answer(name, &(struct resolver_answer){.error = "there is no resolver"});
    else if (name->elasticache)
        elasticache_ask(name->elasticache, cache->resolver, on_answer, name);
    else if (name->is_srv)
        resolver_find_targets(cache->resolver, name->host, on_answer, name);
    else
        resolver_find(cache->resolver, name->host, &name->records, on_answer, name);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct dns_cache *cache = argument;
    int64_t now = loop_now(cache->loop);
    cache->timer_at = NEVER;
    cache->next_batch_at = now + BATCH_PERIOD;
    struct name *batch[BATCH_MAX];
    size_t count = 0;
    LIST_EACH (link, &cache->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (name->awaited_until > now)
            wake_by(cache, MAX(name->awaited_until, cache->next_batch_at));
        if (!is_followed(name) || name->is_asking)
            continue;
        if (name->due_at <= now && count < BATCH_MAX)
            batch[count++] = name;
        else
            ask_at(name, name->due_at);
    }
    for (size_t i = 0; i < count; i++)
        ask(batch[i]);
    loop_defer(cache->loop, PHASE_CLIENTS, &cache->news);
}

static void tell_news(struct task *task)
{
    struct dns_cache *cache = CONTAINER_OF(task, struct dns_cache, news);
    cache->on_news(cache->context);
}

struct dns_cache *dns_cache_new(struct loop *loop, void (*on_news)(void *context), void *context)
{
    struct dns_cache *cache = must_calloc(1, sizeof *cache);
    *cache =
        (struct dns_cache){.loop = loop, .timer_at = NEVER, .on_news = on_news, .context = context};
    list_init(&cache->all);
    task_init(&cache->news, tell_news);
    cache->timer = must(evtimer_new(loop->base, on_timer, cache));
    return cache;
}

void dns_cache_free(struct dns_cache *cache)
{
    resolver_free(cache->resolver);
    LIST_EACH (link, &cache->all)
        forget(CONTAINER_OF(link, struct name, link));
    task_cancel(&cache->news);
    event_free(cache->timer);
    free(cache);
}

void dns_cache_ask_again(struct dns_cache *cache)
{
    LIST_EACH (link, &cache->all)
        ask_at(CONTAINER_OF(link, struct name, link), loop_now(cache->loop));
}

/* Configurations */

/* The next lookup makes another. Those under way are lost, so this is not done without need:
 * frequent reloads would never let a slow DNS server answer. */
static void drop_resolver(struct dns_cache *cache)
{
    resolver_free(cache->resolver);
    cache->resolver = NULL;
    LIST_EACH (link, &cache->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        name->is_asking = false;
        ask_at(name, loop_now(cache->loop));
    }
}

static void use_server(struct dns_cache *cache, const struct socket_address *server)
{
    if (socket_address_compare(server, &cache->server) != 0)
        drop_resolver(cache);
    cache->server = *server;
}

static struct name *visit_endpoint(struct dns_cache *cache, const struct config_pool *pool,
                                   const struct config_server *entry,
                                   struct name *(*visit)(struct dns_cache *, char *, bool,
                                                         enum use))
{
    char *key = address_identify(&entry->address);
    struct name *name = visit(cache, key, true, USE_DISCOVERY);
    free(key);
    if (!name->elasticache)
        name->elasticache = elasticache_new(cache->loop, &entry->address);
    elasticache_set_access(name->elasticache, config_server_tls(pool, entry),
                           config_pool_login(pool));
    return name;
}

static void each_host(struct dns_cache *cache, const struct config *config,
                      struct name *(*visit)(struct dns_cache *, char *, bool, enum use))
{
    for (size_t p = 0; p < config->pool_count; p++) {
        for (size_t s = 0; s < config->pools[p].server_count; s++) {
            const struct config_server *server = &config->pools[p].servers[s];
            if (server->discovery == DISCOVERY_ELASTICACHE) {
                each_target(visit_endpoint(cache, &config->pools[p], server, visit), visit);
                continue;
            }
            if (server->address.kind != ADDRESS_NAME)
                continue;
            enum use use = server->discovery != DISCOVERY_NONE ? USE_DISCOVERY : USE_SERVER;
            each_target(visit(cache, server->address.host, server->discovery == DISCOVERY_SRV,
                              server->left_at != 0 ? USE_LEAVER : use),
                        visit);
        }
    }
}

void dns_cache_request(struct dns_cache *cache, const struct ring_set *ring_set)
{
    use_server(cache, &ring_set_written(ring_set)->resolver);
    if (cache->resolver && resolver_is_outdated(cache->resolver))
        drop_resolver(cache);
    each_host(cache, ring_set_written(ring_set), follow);
    dns_cache_ask_again(cache);
}

void dns_cache_request_previous(struct dns_cache *cache, const struct ring_set *ring_set)
{
    const struct config *config = ring_set_written(ring_set);
    for (size_t p = 0; p < config->pool_count; p++) {
        const struct config_previous *previous = &config->pools[p].previous;
        size_t count = config_previous_holds(previous, time(NULL)) ? previous->server_count : 0;
        for (size_t s = 0; s < count; s++) {
            if (previous->servers[s].address.kind == ADDRESS_NAME)
                follow(cache, previous->servers[s].address.host, false, USE_SERVER);
        }
    }
}

bool dns_cache_is_ready(const struct dns_cache *cache)
{
    LIST_EACH (link, &cache->all) {
        if (CONTAINER_OF(link, struct name, link)->awaited_until > loop_now(cache->loop))
            return false;
    }
    return true;
}

void dns_cache_keep_only(struct dns_cache *cache, const struct ring_set *ring_set)
{
    use_server(cache, &ring_set_written(ring_set)->resolver);
    LIST_EACH (link, &cache->all)
        CONTAINER_OF(link, struct name, link)->uses = 0;
    each_host(cache, ring_set_written(ring_set), use_name);
    each_host(cache, ring_set_config(ring_set), use_name);
    LIST_EACH (link, &cache->all) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (name->uses == 0 && !name->is_asking)
            forget(name);
    }
}

/* What is known */

bool dns_cache_take_change(struct dns_cache *cache)
{
    bool has_changed = cache->has_changed;
    cache->has_changed = false;
    return has_changed;
}

bool dns_cache_gives(const struct dns_cache *cache, const struct address *server,
                     const struct socket_address *address)
{
    const struct name *name =
        server->kind == ADDRESS_NAME ? find(cache, server->host, false) : NULL;
    for (size_t i = 0; name && i < name->records.address_count; i++) {
        struct socket_address given = name->records.addresses[i];
        socket_address_set_port(&given, server->port);
        if (socket_address_compare(&given, address) == 0)
            return true;
    }
    return false;
}

bool dns_cache_resolve(const struct dns_cache *cache, const struct address *server,
                       struct socket_address *resolved)
{
    if (server->kind != ADDRESS_NAME) {
        *resolved = server->socket;
        return true;
    }
    const struct name *name = find(cache, server->host, false);
    if (!name)
        return false;
    *resolved = name->address;
    socket_address_set_port(resolved, server->port);
    return resolved->size > 0;
}

bool dns_cache_take_discovery(struct dns_cache *cache)
{
    bool has_discovery = cache->has_discovery;
    cache->has_discovery = false;
    return has_discovery;
}

const struct resolver_answer *dns_cache_records(const struct dns_cache *cache,
                                                const struct config_server *entry)
{
    if (entry->discovery != DISCOVERY_ELASTICACHE)
        return &find(cache, entry->address.host, entry->discovery == DISCOVERY_SRV)->records;
    char *key = address_identify(&entry->address);
    const struct name *name = find(cache, key, true);
    free(key);
    return &name->records;
}

uint64_t dns_cache_count_failures(const struct dns_cache *cache)
{
    return cache->failures;
}

/* A saved state */

/* An address there needs a port, which DNS does not give. */
static json_t *save_address(struct socket_address address)
{
    socket_address_set_port(&address, ADDRESS_DEFAULT_PORT);
    return saved_address(&address);
}

static bool restore_address(const json_t *saved, struct socket_address *address)
{
    bool is_valid = saved_read_address(saved, address) && address->any.sa_family != AF_UNIX;
    if (is_valid)
        socket_address_set_port(address, 0);
    else
        *address = (struct socket_address){0};
    return is_valid;
}

json_t *dns_cache_save(const struct dns_cache *cache)
{
    json_t *saved = must(json_array());
    LIST_EACH (link, &cache->all) {
        const struct name *name = CONTAINER_OF(link, struct name, link);
        json_t *records = must(json_array());
        for (size_t i = 0; i < name->records.address_count; i++)
            json_array_append_new(records, save_address(name->records.addresses[i]));
        for (size_t i = 0; i < name->records.target_count; i++)
            json_array_append_new(records, saved_text(name->records.targets[i]));
        json_array_append_new(
            saved,
            must(json_pack("{so sb so so}", "name", saved_text(name->host), "is_srv", name->is_srv,
                           "records", records, "in_use",
                           name->address.size > 0 ? save_address(name->address) : json_null())));
    }
    return saved;
}

static void restore_record(struct name *name, const json_t *saved)
{
    struct resolver_answer *records = &name->records;
    struct socket_address address;
    if (name->is_srv && json_is_string(saved)) {
        records->targets = must_grow(records->targets, records->target_count, sizeof(char *));
        records->targets[records->target_count++] = saved_read_bytes(saved, NULL);
    } else if (!name->is_srv && restore_address(saved, &address)) {
        records->addresses = must_grow(records->addresses, records->address_count, sizeof address);
        records->addresses[records->address_count++] = address;
    }
}

void dns_cache_restore(struct dns_cache *cache, const json_t *saved, bool are_fresh)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        const json_t *one = json_array_get(saved, i);
        const json_t *records = json_object_get(one, "records");
        char *host = saved_read_text(one, "name");
        if (!host)
            continue;
        struct name *name = use_name(cache, host, field_flag(one, "is_srv"), 0);
        free(host);
        name->is_fresh = are_fresh;
        restore_address(json_object_get(one, "in_use"), &name->address);
        for (size_t j = 0; j < json_array_size(records); j++)
            restore_record(name, json_array_get(records, j));
    }
}
