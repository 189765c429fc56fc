#include "placement/placement.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "placement/ring.h"
#include "placement/scheme.h"

static_assert(PLACEMENT_SERVERS_MAX <= UINT16_MAX, "a ring_point holds its server in 16 bits");

struct placement {
    struct ring ring;
    hash_function *hash;
    char tag[2]; /* NULs for none */
    size_t prefix_size;
    char prefix[PLACEMENT_TEXT_MAX];
};

char *placement_label(const struct placement_options *options,
                      const struct placement_server *server)
{
    return options->scheme->label(server);
}

uint64_t placement_count_points(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count)
{
    uint64_t count = 0;
    for (size_t i = 0; i < server_count; i++)
        count += options->scheme->count_points(options, servers[i].weight);
    return count;
}

/* Writes one server's points at `to`, and returns their end. */
static struct ring_point *put_points(struct ring_point *to, const struct placement_options *options,
                                     hash_function *hash, const struct scheme_server *server)
{
    char *text = must_calloc(server->label.size + SCHEME_POINT_TEXT_EXTRA, 1);
    uint64_t count = options->scheme->count_points(options, server->weight);
    for (uint64_t number = 0; number < count; number++) {
        char *end = options->scheme->name_point(text, server->label, number);
        *to++ = (struct ring_point){hash(slice_between(text, end)), (uint16_t)server->index};
    }
    free(text);
    return to;
}

static bool build_ring(struct placement *placement, const struct placement_options *options,
                       const struct placement_server *servers, size_t server_count)
{
    uint64_t point_count = placement_count_points(options, servers, server_count);
    assert(point_count > 0 && point_count <= PLACEMENT_POINTS_MAX);
    struct ring_point *points = calloc(point_count, sizeof *points);
    if (!points)
        return false;

    struct scheme_server *by_claim = must_calloc(server_count, sizeof *by_claim);
    for (unsigned i = 0; i < server_count; i++) {
        struct slice label = slice_of(placement_label(options, &servers[i]));
        by_claim[i] = (struct scheme_server){label, servers[i].weight, i};
    }
    qsort(by_claim, server_count, sizeof *by_claim, options->scheme->compare_claims);

    struct ring_point *end = points;
    for (size_t i = 0; i < server_count; i++) {
        end = put_points(end, options, placement->hash, &by_claim[i]);
        free((char *)by_claim[i].label.data);
    }
    free(by_claim);
    return ring_init(&placement->ring, points, point_count);
}

struct placement *placement_new(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count)
{
    assert(server_count > 0 && server_count <= PLACEMENT_SERVERS_MAX);
    struct placement *placement = must_calloc(1, sizeof *placement);
    placement->hash = options->scheme->hash;
    if (!placement->hash)
        placement->hash = hash_get(options->values[PLACEMENT_HASH].number);

    struct slice prefix = slice_of(options->values[PLACEMENT_UNHASHED_PREFIX].text);
    put_slice(placement->prefix, prefix);
    placement->prefix_size = prefix.size;
    put_slice(placement->tag, slice_of(options->values[PLACEMENT_HASH_TAG].text));

    if (!build_ring(placement, options, servers, server_count)) {
        free(placement);
        return NULL;
    }
    return placement;
}

void placement_free(struct placement *placement)
{
    if (placement)
        ring_fini(&placement->ring);
    free(placement);
}

/* What lies between the first opening character and the next closing one. If that is nothing, the
 * whole key: no later pair is tried. */
static struct slice tagged_part(struct slice key, const char tag[2])
{
    const char *open = memchr(key.data, tag[0], key.size);
    if (!open)
        return key;
    struct slice rest = slice_between(open + 1, key.data + key.size);
    const char *close = memchr(rest.data, tag[1], rest.size);
    return close && close > rest.data ? slice_between(rest.data, close) : key;
}

unsigned placement_locate(const struct placement *placement, struct slice key)
{
    struct slice prefix = {placement->prefix, placement->prefix_size};
    if (slice_starts_with(key, prefix))
        key = slice_after(key, prefix.size);
    if (placement->tag[0] != '\0')
        key = tagged_part(key, placement->tag);
    return ring_successor(&placement->ring, placement->hash(key));
}

uint64_t placement_arc_range(const struct placement *placement)
{
    return UINT64_C(1) << (placement->hash == hash_get(HASH_CRC32) ? 15 : 32);
}

struct placement_arc placement_arc_from(const struct placement *placement, uint32_t first)
{
    uint64_t range = placement_arc_range(placement);
    assert(first < range);
    uint32_t end = ring_arc_end(&placement->ring, first);
    return (struct placement_arc){first, end < range ? end : (uint32_t)(range - 1),
                                  ring_successor(&placement->ring, first)};
}

bool placement_hash_alike(const struct placement *a, const struct placement *b)
{
    return a->hash == b->hash && memcmp(a->tag, b->tag, sizeof a->tag) == 0 &&
           slice_equal((struct slice){a->prefix, a->prefix_size},
                       (struct slice){b->prefix, b->prefix_size});
}
