#include "placement/placement.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/inlining.h"
#include "placement/ring.h"
#include "placement/scheme.h"

static_assert(PLACEMENT_SERVERS_MAX <= UINT16_MAX, "a ring_point holds its server in 16 bits");

struct placement {
    struct scheme_pool pool;
    struct ring ring;       /* empty in a scheme with none */
    uint64_t *label_hashes; /* in the order of the pool's servers */
    struct slice prefix;
    struct slice stop;
    char tag[2]; /* NULs for none */
    struct placement_options options;
};

/* Servers */

char *placement_label(const struct placement_options *options,
                      const struct placement_server *server)
{
    if (server->name)
        return must(strdup(server->name));
    if (options->scheme->label)
        return options->scheme->label(options, server->address);
    return scheme_bracketed_label(options, server->address);
}

const char *placement_label_doubt(const struct placement_options *options,
                                  const struct placement_server *server)
{
    if (server->name || !options->scheme->doubt)
        return NULL;
    return options->scheme->doubt(options, server->address);
}

static uint64_t count_points(const struct scheme_pool *pool, double weight)
{
    const struct placement_scheme *scheme = pool->options->scheme;
    if (!scheme->takes_fractions)
        return scheme->count_points(pool, (unsigned)ceil(weight));
    return (uint64_t)fmax(1, round(weight * (double)scheme->count_points(pool, 1)));
}

uint64_t placement_server_points(const struct placement_options *options, double weight,
                                 size_t server_count, double total_weight)
{
    const struct scheme_pool pool = {.options = options,
                                     .server_count = server_count,
                                     .total_weight = (uint64_t)ceil(total_weight)};
    return placement_has_ring(options) ? count_points(&pool, weight) : 0;
}

uint64_t placement_count_points(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count)
{
    double total_weight = 0;
    for (size_t i = 0; i < server_count; i++)
        total_weight += servers[i].weight;
    uint64_t count = 0;
    for (size_t i = 0; i < server_count; i++)
        count += placement_server_points(options, servers[i].weight, server_count, total_weight);
    return count;
}

/* Building */

static void pool_init(struct scheme_pool *pool, const struct placement_options *options,
                      const struct placement_server *servers, size_t server_count)
{
    const struct placement_scheme *scheme = options->scheme;
    *pool = (struct scheme_pool){
        .options = options,
        .server_count = server_count,
        .servers = must_calloc(server_count, sizeof *pool->servers),
        .hash = scheme->hash ? scheme->hash : hash_get(options->numbers[PLACEMENT_HASH]),
    };
    for (unsigned i = 0; i < server_count; i++)
        pool->servers[i] = (struct scheme_server){.label = placement_label(options, &servers[i]),
                                                  .exact_weight = servers[i].weight,
                                                  .weight = (unsigned)ceil(servers[i].weight),
                                                  .index = i};
    if (scheme->order)
        qsort(pool->servers, server_count, sizeof *pool->servers, scheme->order);
    for (size_t i = 0; i < server_count; i++) {
        pool->total_weight += pool->servers[i].weight;
        pool->servers[i].weight_end = pool->total_weight;
    }
    if (scheme->prepare)
        pool->prepared = scheme->prepare(pool);
}

static void pool_fini(struct scheme_pool *pool)
{
    for (size_t i = 0; i < pool->server_count; i++)
        free(pool->servers[i].label);
    free(pool->servers);
    free(pool->prepared);
}

static char *name_point(const struct placement_scheme *scheme, char *to, struct slice label,
                        uint64_t number)
{
    if (scheme->name_point)
        return scheme->name_point(to, label, number);
    return put_number(put_slice(put_slice(to, label), SLICE("-")), number);
}

/* Writes one server's points at `to`, and returns their end. */
static struct ring_point *put_points(struct ring_point *to, const struct scheme_pool *pool,
                                     const struct scheme_server *server)
{
    const struct placement_scheme *scheme = pool->options->scheme;
    struct slice label = slice_of(server->label);
    char *text = must_calloc(label.size + SCHEME_POINT_TEXT_EXTRA, 1);
    const struct ring_point *end = to + count_points(pool, server->exact_weight);
    for (uint64_t number = 0; to < end; number++) {
        struct slice name = slice_between(text, name_point(scheme, text, label, number));
        uint32_t hashes[SCHEME_POINTS_PER_NAME];
        size_t count = scheme->digest(pool, name, hashes);
        for (size_t i = 0; i < count && to < end; i++)
            *to++ = (struct ring_point){hashes[i], (uint16_t)server->index};
    }
    free(text);
    return to;
}

static bool build_ring(struct ring *ring, const struct scheme_pool *pool, uint64_t point_count)
{
    assert(point_count > 0 && point_count <= PLACEMENT_POINTS_MAX);
    struct ring_point *points = calloc(point_count, sizeof *points);
    if (!points)
        return false;
    struct ring_point *end = points;
    for (size_t i = 0; i < pool->server_count; i++)
        end = put_points(end, pool, &pool->servers[i]);
    if (pool->options->scheme->looks_back)
        return ring_init_looking_back(ring, points, point_count);
    return ring_init(ring, points, point_count);
}

struct placement *placement_new(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count)
{
    assert(server_count > 0 && server_count <= PLACEMENT_SERVERS_MAX);
    struct placement *placement = must_calloc(1, sizeof *placement);
    placement->options = *options;
    placement->prefix = slice_of(placement->options.unhashed_prefix);
    placement->stop = slice_of(placement->options.hash_stop);
    put_slice(placement->tag, slice_of(options->hash_tag));

    struct scheme_pool *pool = &placement->pool;
    pool_init(pool, &placement->options, servers, server_count);
    placement->label_hashes = must_calloc(server_count, sizeof *placement->label_hashes);
    for (size_t i = 0; i < server_count; i++)
        placement->label_hashes[i] = hash_xxh3_seeded(slice_of(pool->servers[i].label), 0);

    uint64_t point_count = placement_count_points(options, servers, server_count);
    if (placement_has_ring(options) && !build_ring(&placement->ring, pool, point_count)) {
        placement_free(placement);
        return NULL;
    }
    return placement;
}

void placement_free(struct placement *placement)
{
    if (!placement)
        return;
    ring_fini(&placement->ring);
    pool_fini(&placement->pool);
    free(placement->label_hashes);
    free(placement);
}

bool placement_is_built_from(const struct placement *placement,
                             const struct placement_options *options,
                             const struct placement_server *servers, size_t server_count)
{
    bool is_same = placement->pool.server_count == server_count &&
                   placement_options_equal(&placement->options, options);
    for (size_t i = 0; is_same && i < server_count; i++) {
        const struct scheme_server *own = &placement->pool.servers[i];
        char *label = placement_label(options, &servers[own->index]);
        is_same = own->exact_weight == servers[own->index].weight && strcmp(own->label, label) == 0;
        free(label);
    }
    return is_same;
}

/* Placing keys */

struct slice placement_tagged_part(struct slice key, const char tag[2], bool may_be_empty)
{
    const char *open = memchr(key.data, tag[0], key.size);
    if (!open)
        return key;
    struct slice rest = slice_between(open + 1, key.data + key.size);
    const char *close = memchr(rest.data, tag[1], rest.size);
    return close && (may_be_empty || close > rest.data) ? slice_between(rest.data, close) : key;
}

struct slice placement_part_before(struct slice key, struct slice stop)
{
    const char *end = stop.size > 0 ? memmem(key.data, key.size, stop.data, stop.size) : NULL;
    return end ? slice_between(key.data, end) : key;
}

static ALWAYS_INLINE struct slice hashed_part(const struct placement *placement, struct slice key)
{
    if (slice_starts_with(key, placement->prefix))
        key = slice_after(key, placement->prefix.size);
    if (placement->stop.size > 0)
        key = placement_part_before(key, placement->stop);
    if (placement->tag[0] != '\0')
        key =
            placement_tagged_part(key, placement->tag, placement->options.scheme->hashes_empty_tag);
    return key;
}

ALWAYS_INLINE unsigned placement_locate(const struct placement *placement, struct slice key)
{
    key = hashed_part(placement, key);
    if (placement->ring.slots)
        return ring_successor(&placement->ring, placement->pool.hash(key));
    return placement->options.scheme->choose(&placement->pool, key);
}

/* The other schemes have far fewer points, and most have a hash that costs more than the wait. */
ALWAYS_INLINE void placement_prefetch(const struct placement *placement, struct slice key)
{
    if (placement->pool.hash == hash_xxh3_high && placement->ring.slots)
        ring_prefetch(&placement->ring, hash_xxh3_high(hashed_part(placement, key)));
}

/* Stand-ins */

/* The finishing steps of SplitMix64: each bit of the result depends on every bit given. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Proxies of different versions must agree on this, so it is as fixed as a scheme. */
static int rendezvous(const struct placement *placement, struct slice key,
                      placement_usable *is_usable, void *context)
{
    uint64_t key_hash = hash_xxh3_seeded(key, 0);
    int best = -1;
    uint64_t best_score = 0;
    for (size_t i = 0; i < placement->pool.server_count; i++) {
        uint64_t score = mix(key_hash + placement->label_hashes[i]);
        if (score >= best_score && is_usable(context, placement->pool.servers[i].index)) {
            best = (int)placement->pool.servers[i].index;
            best_score = score;
        }
    }
    return best;
}

static bool has_usable(const struct placement *placement, placement_usable *is_usable,
                       void *context)
{
    for (unsigned server = 0; server < placement->pool.server_count; server++) {
        if (is_usable(context, server))
            return true;
    }
    return false;
}

int placement_stand_in(const struct placement *placement, struct slice key,
                       placement_usable *is_usable, void *context)
{
    unsigned owner = placement_locate(placement, key);
    if (is_usable(context, owner))
        return (int)owner;
    /* Asking the servers is far quicker than going round the whole ring to learn the same. */
    if (!has_usable(placement, is_usable, context))
        return -1;
    key = hashed_part(placement, key);
    int next = -1;
    if (placement->ring.slots)
        next = ring_find(&placement->ring, placement->pool.hash(key), is_usable, context);
    return next >= 0 ? next : rendezvous(placement, key, is_usable, context);
}

/* Arcs */

uint64_t placement_arc_range(const struct placement *placement)
{
    if (!placement->ring.slots)
        return 0;
    return UINT64_C(1) << (placement->pool.hash == hash_crc32 ? 15 : 32);
}

struct placement_arc placement_arc_from(const struct placement *placement, uint32_t first)
{
    uint64_t range = placement_arc_range(placement);
    assert(first < range);
    uint32_t end = ring_arc_end(&placement->ring, first);
    return (struct placement_arc){end < range ? end : (uint32_t)(range - 1),
                                  ring_successor(&placement->ring, first)};
}

static bool tags_alike(const struct placement *a, const struct placement *b)
{
    return memcmp(a->tag, b->tag, sizeof a->tag) == 0 &&
           (a->tag[0] == '\0' ||
            a->options.scheme->hashes_empty_tag == b->options.scheme->hashes_empty_tag);
}

bool placement_hash_alike(const struct placement *a, const struct placement *b)
{
    return a->ring.slots && b->ring.slots && a->pool.hash == b->pool.hash && tags_alike(a, b) &&
           slice_equal(a->prefix, b->prefix) && slice_equal(a->stop, b->stop);
}
