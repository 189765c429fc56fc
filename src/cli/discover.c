#include "cli/discover.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "config/config.h"
#include "control/expansion.h"
#include "net/elasticache.h"
#include "net/loop.h"
#include "net/resolver.h"

struct lookup {
    const struct config_pool *pool;
    const struct config_server *entry; /* NULL ends an array */
    struct resolver_answer answer;
    bool is_answered;
    struct elasticache *elasticache; /* or NULL */
    char *error;                     /* a copy of the answer's */
};

static bool is_chosen(int pool, size_t index)
{
    return pool == CONFIG_NO_POOL || pool == (int)index;
}

static struct lookup *list_lookups(const struct config *config, int pool)
{
    struct lookup *lookups = must_calloc(1, sizeof *lookups);
    size_t count = 0;
    for (size_t p = 0; p < config->pool_count; p++) {
        for (size_t s = 0; is_chosen(pool, p) && s < config->pools[p].server_count; s++) {
            const struct config_server *entry = &config->pools[p].servers[s];
            if (entry->discovery == DISCOVERY_NONE)
                continue;
            lookups[count++] = (struct lookup){.pool = &config->pools[p], .entry = entry};
            lookups = must_grow(lookups, count, sizeof *lookups);
        }
    }
    return lookups;
}

static void on_answer(void *context, struct resolver_answer *answer)
{
    struct lookup *lookup = context;
    lookup->answer = *answer;
    lookup->is_answered = true;
    lookup->error = answer->error ? must(strdup(answer->error)) : NULL;
    *answer = (struct resolver_answer){0};
}

static void ask_elasticache(struct lookup *lookup, struct loop *loop, struct resolver *resolver)
{
    lookup->elasticache = elasticache_new(loop, &lookup->entry->address);
    elasticache_set_access(lookup->elasticache, config_server_tls(lookup->pool, lookup->entry),
                           config_pool_login(lookup->pool));
    elasticache_ask(lookup->elasticache, resolver, on_answer, lookup);
}

static void ask_all(struct lookup *lookups, const struct socket_address *dns)
{
    struct loop loop;
    if (!loop_init(&loop))
        return;
    struct resolver *resolver = resolver_new(&loop, dns);
    for (struct lookup *each = lookups; resolver && each->entry; each++) {
        if (each->entry->discovery == DISCOVERY_ELASTICACHE)
            ask_elasticache(each, &loop, resolver);
        else if (each->entry->discovery == DISCOVERY_SRV)
            resolver_find_targets(resolver, each->entry->address.host, on_answer, each);
        else
            resolver_find(resolver, each->entry->address.host, NULL, on_answer, each);
    }
    for (struct lookup *each = lookups; resolver && each->entry; each++) {
        while (!each->is_answered)
            loop_turn(&loop);
        elasticache_free(each->elasticache);
    }
    resolver_free(resolver);
    loop_fini(&loop);
}

static bool all_resolved(const struct lookup *lookups)
{
    bool resolved = true;
    for (const struct lookup *each = lookups; each->entry; each++) {
        const char *error = each->is_answered ? each->error : "there is no resolver";
        if (error)
            command_complain("cannot discover the servers of pool %s at %s: %s", each->pool->title,
                             each->entry->address.host, error);
        resolved &= !error;
    }
    return resolved;
}

static const struct resolver_answer *records_of(void *context, const struct config_server *entry)
{
    const struct lookup *lookup = context;
    while (lookup->entry != entry)
        lookup++;
    return &lookup->answer;
}

static void warn(void *context, char *text)
{
    (void)context;
    command_complain("warning: %s", text);
    free(text);
}

static bool expand(struct ring_set **ring_set, int pool, struct lookup *lookups)
{
    struct expansion expansion = {.ring_set = *ring_set,
                                  .only_pool = pool,
                                  .records = records_of,
                                  .warn = warn,
                                  .context = lookups};
    bool fits = expansion_run(&expansion);
    if (fits) {
        struct ring_set *expanded = must(ring_set_derive(*ring_set, &expansion.changes, NULL));
        ring_set_release(*ring_set);
        *ring_set = expanded;
    }
    if (!fits || expansion.is_past_limits)
        command_complain("cannot build the rings of the discovered servers");
    return fits && !expansion.is_past_limits;
}

static bool all_have_servers(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (is_chosen(pool, i) && config->pools[i].server_count == 0) {
            command_complain("pool %s has no servers", config->pools[i].title);
            return false;
        }
    }
    return true;
}

bool discover_servers(struct ring_set **ring_set, int pool)
{
    const struct config *written = ring_set_written(*ring_set);
    struct lookup *lookups = list_lookups(written, pool);
    bool found = true;
    if (lookups->entry) {
        ask_all(lookups, &written->resolver);
        found = all_resolved(lookups);
        found = expand(ring_set, pool, lookups) && found &&
                all_have_servers(ring_set_config(*ring_set), pool);
    }
    for (struct lookup *each = lookups; each->entry; each++) {
        resolver_answer_fini(&each->answer);
        free(each->error);
    }
    free(lookups);
    return found;
}
