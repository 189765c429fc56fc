#include "cli/discover.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "control/expansion.h"
#include "net/loop.h"
#include "net/resolver.h"

struct inquiry {
    const struct config_pool *pool;
    const struct config_server *entry; /* NULL ends an array */
    struct resolver_answer answer;
    bool is_answered;
};

static bool is_chosen(int pool, size_t index)
{
    return pool == CONFIG_NO_POOL || pool == (int)index;
}

static struct inquiry *list_inquiries(const struct config *config, int pool)
{
    struct inquiry *inquiries = must_calloc(1, sizeof *inquiries);
    size_t count = 0;
    for (size_t p = 0; p < config->pool_count; p++) {
        for (size_t s = 0; is_chosen(pool, p) && s < config->pools[p].server_count; s++) {
            const struct config_server *entry = &config->pools[p].servers[s];
            if (entry->discovery == DISCOVERY_NONE)
                continue;
            inquiries[count++] = (struct inquiry){.pool = &config->pools[p], .entry = entry};
            inquiries = must_grow(inquiries, count, sizeof *inquiries);
        }
    }
    return inquiries;
}

static void on_answer(void *context, struct resolver_answer *answer)
{
    struct inquiry *inquiry = context;
    inquiry->answer = *answer;
    inquiry->is_answered = true;
    *answer = (struct resolver_answer){0};
}

static void ask_all(struct inquiry *inquiries, const struct socket_address *dns)
{
    struct loop loop;
    if (!loop_init(&loop))
        return;
    struct resolver *resolver = resolver_new(&loop, dns);
    for (struct inquiry *each = inquiries; resolver && each->entry; each++) {
        if (each->entry->discovery == DISCOVERY_SRV)
            resolver_find_targets(resolver, each->entry->address.host, on_answer, each);
        else
            resolver_find(resolver, each->entry->address.host, NULL, on_answer, each);
    }
    for (struct inquiry *each = inquiries; resolver && each->entry; each++) {
        while (!each->is_answered)
            loop_turn(&loop);
    }
    resolver_free(resolver);
    loop_fini(&loop);
}

static bool all_resolved(const struct inquiry *inquiries)
{
    bool resolved = true;
    for (const struct inquiry *each = inquiries; each->entry; each++) {
        const char *error = each->is_answered ? each->answer.error : "there is no resolver";
        if (error)
            command_complain("cannot discover the servers of pool %s at %s: %s", each->pool->name,
                             each->entry->address.host, error);
        resolved &= !error;
    }
    return resolved;
}

static const struct resolver_answer *records_of(void *context, const struct config_server *entry)
{
    const struct inquiry *inquiry = context;
    while (inquiry->entry != entry)
        inquiry++;
    return &inquiry->answer;
}

static void warn(void *context, char *text)
{
    (void)context;
    command_complain("warning: %s", text);
    free(text);
}

static bool expand(struct layout **layout, int pool, struct inquiry *inquiries)
{
    struct expansion expansion = {.layout = *layout,
                                  .only_pool = pool,
                                  .records = records_of,
                                  .warn = warn,
                                  .context = inquiries};
    struct layout *expanded =
        expansion_run(&expansion) ? layout_derive(*layout, &expansion.changes) : NULL;
    if (expanded) {
        layout_release(*layout);
        *layout = expanded;
    }
    if (!expanded || expansion.is_past_limits)
        command_complain("cannot build the rings of the discovered servers");
    return expanded && !expansion.is_past_limits;
}

static bool all_have_servers(const struct config *config, int pool)
{
    for (size_t i = 0; i < config->pool_count; i++) {
        if (is_chosen(pool, i) && config->pools[i].server_count == 0) {
            command_complain("pool %s has no servers", config->pools[i].name);
            return false;
        }
    }
    return true;
}

bool discover_servers(struct layout **layout, int pool)
{
    const struct config *written = layout_written(*layout);
    struct inquiry *inquiries = list_inquiries(written, pool);
    bool found = true;
    if (inquiries->entry) {
        ask_all(inquiries, &written->resolver);
        found = all_resolved(inquiries);
        found = expand(layout, pool, inquiries) && found &&
                all_have_servers(layout_config(*layout), pool);
    }
    for (struct inquiry *each = inquiries; each->entry; each++)
        resolver_answer_fini(&each->answer);
    free(inquiries);
    return found;
}
