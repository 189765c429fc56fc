#include "control/expansion.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/name_index.h"
#include "config/schema/addresses.h"
#include "net/resolver.h"

#define NAMED_MAX 4

/* One pool's servers, while they are gathered. */
struct draft {
    struct expansion *expansion;
    const struct config_pool *pool;   /* as written */
    const struct config_pool *before; /* or NULL */
    struct config_server *servers;
    size_t count;
    struct name_index identities;
    struct name_index labels;
};

static const struct config_pool *find_pool(const struct config *config,
                                           const struct config_pool *like)
{
    int pool = config ? config_find_namesake(config, like) : CONFIG_NO_POOL;
    return pool == CONFIG_NO_POOL ? NULL : &config->pools[pool];
}

/* Gathering */

/* Gives the server its place, unless an earlier one has its address or its label. */
static bool claim(struct draft *draft, const struct config_server *server)
{
    struct placement_server placed = {&server->address, server->name, server->weight};
    size_t index = draft->count;
    bool is_new =
        name_index_take(&draft->identities, address_identify(&server->address), index) == index;
    if (is_new || !server->found_by)
        is_new &= name_index_take(&draft->labels, placement_label(&draft->pool->placement, &placed),
                                  index) == index;
    return is_new;
}

/* Takes the server's address and name. */
static void append(struct draft *draft, struct config_server server)
{
    draft->servers = must_grow(draft->servers, draft->count, sizeof server);
    draft->servers[draft->count++] = server;
}

static bool is_our_listener(const struct draft *draft, const struct address *address)
{
    const struct config *config = ring_set_written(draft->expansion->ring_set);
    for (size_t i = 0; i < config->listener_count; i++) {
        if (socket_address_reaches(&address->socket, &config->listeners[i].address.socket))
            return true;
    }
    return false;
}

/* Returns NULL, or why the record is no server. */
static const char *offer(struct draft *draft, const struct config_server *entry, const char *text,
                         int64_t left_at)
{
    struct config_server server = {.weight = entry->weight, .found_by = entry, .left_at = left_at};
    if (address_init(&server.address, text, NULL))
        return "it is not a host name and a port";
    bool is_ours = is_our_listener(draft, &server.address);
    if (!is_ours && claim(draft, &server))
        append(draft, server);
    else
        address_fini(&server.address);
    return is_ours ? "it is this proxy's own listener" : NULL;
}

static void offer_record(struct draft *draft, const struct config_server *entry, const char *text)
{
    const char *problem = offer(draft, entry, text, 0);
    if (problem)
        draft->expansion->warn(draft->expansion->context,
                               must_format("pool %s leaves out %s, found at %s: %s",
                                           draft->pool->title, text, entry->address.host, problem));
}

static void offer_records(struct draft *draft, const struct config_server *entry)
{
    const struct resolver_answer *records =
        draft->expansion->records(draft->expansion->context, entry);
    for (size_t i = 0; i < records->address_count; i++) {
        char text[SOCKET_ADDRESS_TEXT_SIZE];
        struct socket_address address = records->addresses[i];
        socket_address_set_port(&address, entry->address.port);
        offer_record(draft, entry, socket_address_format(&address, text));
    }
    for (size_t i = 0; i < records->target_count; i++)
        offer_record(draft, entry, records->targets[i]);
}

static bool is_same_entry(const struct config_server *a, const struct config_server *b)
{
    return a->discovery == b->discovery && a->address.port == b->address.port &&
           strcasecmp(a->address.host, b->address.host) == 0;
}

/* The servers that the entry gave before. With `are_leaving`, those that no record has claimed have
 * left DNS. */
static void offer_earlier(struct draft *draft, const struct config_server *entry, bool are_leaving)
{
    int64_t now = draft->expansion->now;
    for (size_t i = 0; draft->before && i < draft->before->server_count; i++) {
        const struct config_server *server = &draft->before->servers[i];
        if (!server->found_by || !is_same_entry(server->found_by, entry))
            continue;
        int64_t left_at = server->left_at == 0 && are_leaving ? now : server->left_at;
        if (left_at == 0 || now < left_at + draft->pool->discover_grace)
            offer(draft, entry, server->address.text, left_at);
    }
}

/* Some schemes go by the order, so it is as fixed as they are: by entry, and within one by address,
 * or by name with cache-2 before cache-10. */
static int compare_servers(const void *left, const void *right)
{
    const struct config_server *a = left;
    const struct config_server *b = right;
    if (a->found_by != b->found_by)
        return a->found_by < b->found_by ? -1 : 1;
    int order = socket_address_compare(&a->address.socket, &b->address.socket);
    return order != 0 ? order : strverscmp(a->address.text, b->address.text);
}

/* A listed server has first claim to an address, and one that has left DNS the last. Without
 * `follows_dns`, the pool has the servers that it had. */
static struct ring_set_change gather(struct expansion *expansion, unsigned index, bool follows_dns)
{
    const struct config_pool *pool = &ring_set_written(expansion->ring_set)->pools[index];
    struct draft draft = {expansion, pool, .before = find_pool(expansion->before, pool)};
    const struct config_server *end = pool->servers + pool->server_count;
    for (const struct config_server *entry = pool->servers; entry < end; entry++) {
        if (entry->discovery != DISCOVERY_NONE)
            continue;
        claim(&draft, entry);
        append(&draft, config_server_copy(entry));
        draft.servers[draft.count - 1].found_by = entry; /* until they are sorted */
    }
    for (const struct config_server *entry = pool->servers; follows_dns && entry < end; entry++) {
        if (entry->discovery != DISCOVERY_NONE)
            offer_records(&draft, entry);
    }
    for (const struct config_server *entry = pool->servers; entry < end; entry++) {
        if (entry->discovery != DISCOVERY_NONE)
            offer_earlier(&draft, entry, follows_dns);
    }
    if (draft.count > 0)
        qsort(draft.servers, draft.count, sizeof *draft.servers, compare_servers);
    for (size_t i = 0; i < draft.count; i++) {
        if (draft.servers[i].found_by->discovery == DISCOVERY_NONE)
            draft.servers[i].found_by = NULL;
    }
    name_index_fini(&draft.identities);
    name_index_fini(&draft.labels);
    return (struct ring_set_change){index, draft.servers, draft.count, &pool->placement, NULL};
}

/* Limits */

/* More than the limit for servers that no ring can be built of. */
static uint64_t count_points(const struct ring_set_change *pool)
{
    uint64_t points = config_servers_points(pool->servers, pool->server_count, pool->placement);
    bool is_pointless =
        points == 0 && pool->server_count > 0 && placement_has_ring(pool->placement);
    return is_pointless || pool->server_count > PLACEMENT_SERVERS_MAX ? PLACEMENT_POINTS_MAX + 1
                                                                      : points;
}

/* Replaces `kept` by what DNS has, if that fits. `points` counts those of every pool. */
static void follow_dns(struct expansion *expansion, struct ring_set_change *kept, uint64_t *points)
{
    struct ring_set_change fresh = gather(expansion, kept->pool, true);
    uint64_t with_fresh = *points - count_points(kept) + count_points(&fresh);
    if (with_fresh <= PLACEMENT_POINTS_MAX) {
        config_servers_free(kept->servers, kept->server_count);
        *kept = fresh;
        *points = with_fresh;
        return;
    }
    expansion->is_past_limits = true;
    expansion->warn(expansion->context,
                    must_format("pool %s cannot take the %zu servers that DNS gives it: a pool has "
                                "at most %d, and all rings 1 to %d points; change `points` or the "
                                "weight",
                                ring_set_written(expansion->ring_set)->pools[kept->pool].title,
                                fresh.server_count, PLACEMENT_SERVERS_MAX, PLACEMENT_POINTS_MAX));
    config_servers_free(fresh.servers, fresh.server_count);
}

/* The result */

static bool is_news(const struct ring_set_change *change, const struct config_pool *pool)
{
    for (size_t i = 0; i < change->server_count && i < pool->server_count; i++) {
        const struct config_server *is = &change->servers[i];
        const struct config_server *was = &pool->servers[i];
        if (is->found_by != was->found_by || is->left_at != was->left_at ||
            is->discovery != was->discovery || strcmp(is->address.text, was->address.text) != 0)
            return true;
    }
    return change->server_count != pool->server_count;
}

static void conclude(struct expansion *expansion)
{
    struct ring_set_changes *changes = &expansion->changes;
    size_t kept = 0;
    for (size_t c = 0; c < changes->count; c++) {
        struct ring_set_change change = changes->pools[c];
        const struct config_pool *pool = &ring_set_config(expansion->ring_set)->pools[change.pool];
        for (size_t i = 0; i < change.server_count; i++) {
            int64_t end = change.servers[i].left_at + pool->discover_grace;
            if (change.servers[i].left_at != 0 &&
                (expansion->grace_ends_at == 0 || end < expansion->grace_ends_at))
                expansion->grace_ends_at = end;
        }
        if (is_news(&change, pool))
            changes->pools[kept++] = change;
        else
            config_servers_free(change.servers, change.server_count);
    }
    changes->count = kept;
}

bool expansion_run(struct expansion *expansion)
{
    struct ring_set_changes *changes = &expansion->changes;
    const struct config *config = ring_set_config(expansion->ring_set);
    changes->pools = must_calloc(config->pool_count, sizeof *changes->pools);
    uint64_t points = 0;
    for (unsigned i = 0; i < config->pool_count; i++) {
        const struct config_pool *pool = &config->pools[i];
        struct ring_set_change change = {i, pool->servers, pool->server_count, &pool->placement,
                                         NULL};
        if (config_pool_discovers(&ring_set_written(expansion->ring_set)->pools[i]) &&
            (expansion->only_pool == CONFIG_NO_POOL || expansion->only_pool == (int)i))
            change = changes->pools[changes->count++] = gather(expansion, i, false);
        points += count_points(&change);
    }
    for (size_t i = 0; i < changes->count; i++)
        follow_dns(expansion, &changes->pools[i], &points);
    if (points > PLACEMENT_POINTS_MAX) {
        ring_set_changes_fini(changes);
        return false;
    }
    conclude(expansion);
    return true;
}

/* Describing */

enum presence {
    ABSENT = 1,
    PRESENT = 2,
    LEAVING = 4,
};

struct summary {
    FILE *line;
    bool has_text;
};

static enum presence presence_of(const struct config_server *server)
{
    if (!server->found_by)
        return ABSENT;
    return server->left_at == 0 ? PRESENT : LEAVING;
}

/* Names the servers of `pool` whose presence is among `here`, and in `other` among `there`. */
static void say(struct summary *summary, const struct config_pool *pool,
                const struct config_pool *other, const char *verb, unsigned here, unsigned there)
{
    struct name_index others = {0};
    for (size_t i = 0; other && i < other->server_count; i++)
        name_index_add(&others, other->servers[i].address.text, i);
    size_t count = 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        const char *text = pool->servers[i].address.text;
        size_t match = name_index_add(&others, text, SIZE_MAX);
        enum presence elsewhere =
            other && match != SIZE_MAX ? presence_of(&other->servers[match]) : ABSENT;
        if (!(here & presence_of(&pool->servers[i])) || !(there & elsewhere))
            continue;
        if (count == 0)
            fprintf(summary->line, "%spool %s: %s %s", summary->has_text ? "; " : "", pool->title,
                    verb, text);
        else if (count < NAMED_MAX)
            fprintf(summary->line, ", %s", text);
        summary->has_text = true;
        count++;
    }
    if (count > NAMED_MAX)
        fprintf(summary->line, " and %zu more", count - NAMED_MAX);
    name_index_fini(&others);
}

char *expansion_describe(const struct config *before, const struct config *after)
{
    char *text = NULL;
    size_t size;
    struct summary summary = {.line = must(open_memstream(&text, &size))};
    for (size_t i = 0; i < after->pool_count; i++) {
        const struct config_pool *is = &after->pools[i];
        const struct config_pool *was = find_pool(before, is);
        say(&summary, is, was, "added", PRESENT, ABSENT);
        say(&summary, is, was, "regained", PRESENT, LEAVING);
        say(&summary, is, was, "lost", LEAVING, PRESENT);
        if (was)
            say(&summary, was, is, "removed", PRESENT | LEAVING, ABSENT);
    }
    fclose(summary.line);
    if (summary.has_text)
        return text;
    free(text);
    return NULL;
}
