/* The parts of scheme.h that several schemes are made of. */
#include <assert.h>
#include <float.h>

#include "base/alloc.h"
#include "placement/scheme.h"

char *scheme_full_label(const struct placement_options *options, const struct address *address)
{
    (void)options;
    if (address->kind == ADDRESS_UNIX)
        return must(strdup(address->host));
    return must_format("%s:%u", address->host, address->port);
}

char *scheme_short_label(const struct placement_options *options, const struct address *address)
{
    if (address->port == ADDRESS_DEFAULT_PORT)
        return must(strdup(address->host));
    return scheme_full_label(options, address);
}

char *scheme_bracketed_label(const struct placement_options *options, const struct address *address)
{
    if (address->kind != ADDRESS_UNIX && strchr(address->host, ':'))
        return must_format("[%s]:%u", address->host, address->port);
    return scheme_full_label(options, address);
}

const char *scheme_doubt_sockets(const struct placement_options *options,
                                 const struct address *address)
{
    (void)options;
    if (address->kind != ADDRESS_UNIX)
        return NULL;
    return "that program has no unix sockets; set 'name' to the text that it hashes for this "
           "server";
}

int scheme_lower_label_first(const void *a, const void *b)
{
    const struct scheme_server *first = a;
    const struct scheme_server *second = b;
    return strcmp(first->label, second->label);
}

int scheme_later_in_list_first(const void *a, const void *b)
{
    const struct scheme_server *first = a;
    const struct scheme_server *second = b;
    return (int)second->index - (int)first->index;
}

static_assert(FLT_EVAL_METHOD == 0, "excess precision would change how many points a server has");

uint64_t scheme_count_ketama_points(const struct scheme_pool *pool, unsigned weight)
{
    float share = (float)weight / (float)pool->total_weight;
    float names = share * 160.0F / 4.0F * (float)pool->server_count;
    return (uint64_t)names * SCHEME_POINTS_PER_NAME;
}

size_t scheme_digest_as_key(const struct scheme_pool *pool, struct slice name,
                            uint32_t points[SCHEME_POINTS_PER_NAME])
{
    points[0] = pool->hash(name);
    return 1;
}

size_t scheme_digest_md5(const struct scheme_pool *pool, struct slice name,
                         uint32_t points[SCHEME_POINTS_PER_NAME])
{
    (void)pool;
    hash_md5_words(name, points);
    return SCHEME_POINTS_PER_NAME;
}

unsigned scheme_choose_modulo(const struct scheme_pool *pool, struct slice key)
{
    return pool->servers[pool->hash(key) % pool->server_count].index;
}

unsigned scheme_choose_slot(const struct scheme_pool *pool, struct slice key)
{
    if (pool->total_weight == pool->server_count)
        return scheme_choose_modulo(pool, key);
    uint64_t slot = pool->hash(key) % pool->total_weight;
    size_t low = 0;
    size_t high = pool->server_count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (pool->servers[middle].weight_end <= slot)
            low = middle + 1;
        else
            high = middle;
    }
    return pool->servers[low].index;
}
