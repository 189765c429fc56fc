#include "plan/movement.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "plan/shares.h"

static int compare_addresses(const void *first, const void *second)
{
    const struct address *a = &((const struct movement_server *)first)->server->address;
    const struct address *b = &((const struct movement_server *)second)->server->address;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    if (a->kind != ADDRESS_NAME)
        return socket_address_compare(&a->socket, &b->socket);
    return a->port != b->port ? a->port - b->port : strcasecmp(a->host, b->host);
}

static void leave_alone(void *entry)
{
    (void)entry;
}

static void add_side(struct movement *movement, struct movement_side *side, void **by_address)
{
    side->servers = must_calloc(side->pool->server_count, sizeof *side->servers);
    for (size_t i = 0; i < side->pool->server_count; i++) {
        struct movement_server *next = &movement->servers[movement->server_count];
        next->server = &side->pool->servers[i];
        struct movement_server **found = must(tsearch(next, by_address, compare_addresses));
        movement->server_count += *found == next;
        (*found)->server = next->server;
        *(side == &movement->before ? &(*found)->in_before : &(*found)->in_after) = true;
        side->servers[i] = (unsigned)(*found - movement->servers);
    }
}

static double least_movement(const struct movement *movement)
{
    const struct config_pool *before = movement->before.pool;
    const struct config_pool *after = movement->after.pool;
    double weight_before = shares_total_weight(before);
    double weight_after = shares_total_weight(after);
    double *gains = must_calloc(movement->server_count, sizeof *gains);
    for (size_t i = 0; i < before->server_count; i++)
        gains[movement->before.servers[i]] -= shares_fair_weight(before, i) / weight_before;
    for (size_t i = 0; i < after->server_count; i++)
        gains[movement->after.servers[i]] += shares_fair_weight(after, i) / weight_after;
    double gained = 0;
    for (size_t i = 0; i < movement->server_count; i++)
        gained += fmax(0, gains[i]);
    free(gains);
    return fmin(gained, 1);
}

/* Of every lcm(m, n) hashes, one has the remainders i and j if those agree modulo gcd(m, n), and
 * none has otherwise. */
static double modulo_movement(const struct movement *movement)
{
    size_t m = movement->before.pool->server_count;
    size_t n = movement->after.pool->server_count;
    size_t gcd = m;
    for (size_t rest = n; rest != 0;) {
        size_t remainder = gcd % rest;
        gcd = rest;
        rest = remainder;
    }
    size_t staying = 0;
    for (size_t j = 0; j < n; j++) {
        for (size_t i = j % gcd; i < m; i += gcd)
            staying += movement->before.servers[i] == movement->after.servers[j];
    }
    return 1 - (double)(staying * gcd) / (double)(m * n);
}

static struct movement_side side_of(const struct ring_set *ring_set, unsigned pool)
{
    return (struct movement_side){.pool = &ring_set_config(ring_set)->pools[pool],
                                  .placement = ring_set_placement(ring_set, pool)};
}

void movement_init(struct movement *movement, const struct ring_set *before, unsigned before_pool,
                   const struct ring_set *after, unsigned after_pool)
{
    *movement = (struct movement){.before = side_of(before, before_pool),
                                  .after = side_of(after, after_pool),
                                  .method = METHOD_KEYS};
    size_t most = movement->before.pool->server_count + movement->after.pool->server_count;
    movement->servers = must_calloc(most, sizeof *movement->servers);
    void *by_address = NULL;
    add_side(movement, &movement->before, &by_address);
    add_side(movement, &movement->after, &by_address);
    tdestroy(by_address, leave_alone);
    movement->least = least_movement(movement);
    movement->modulo = modulo_movement(movement);
}

void movement_fini(struct movement *movement)
{
    tdestroy(movement->move_tree, free);
    free(movement->moves);
    free(movement->servers);
    free(movement->before.servers);
    free(movement->after.servers);
}

static int compare_ends(const void *first, const void *second)
{
    const struct move *a = first;
    const struct move *b = second;
    return a->from != b->from ? (int)a->from - (int)b->from : (int)a->to - (int)b->to;
}

static int compare_sizes(const void *first, const void *second)
{
    const struct move *a = first;
    const struct move *b = second;
    return a->share != b->share ? (a->share < b->share ? 1 : -1) : compare_ends(a, b);
}

/* Shares hold whole counts until movement_finish. */
static void count(struct movement *movement, unsigned before, unsigned after, uint64_t amount)
{
    struct move move = {movement->before.servers[before], movement->after.servers[after],
                        (double)amount};
    movement->total += amount;
    movement->servers[move.from].before += move.share;
    movement->servers[move.to].after += move.share;
    if (move.from == move.to) {
        movement->servers[move.to].kept += move.share;
        return;
    }
    movement->moved += move.share;
    struct move **found = must(tsearch(&move, &movement->move_tree, compare_ends));
    if (*found == &move) {
        *found = memcpy(must_calloc(1, sizeof move), &move, sizeof move);
        movement->move_count++;
    } else {
        (*found)->share += move.share;
    }
}

void movement_count_arcs(struct movement *movement)
{
    movement->method = METHOD_EXACT;
    uint64_t range = placement_arc_range(movement->before.placement);
    for (uint64_t first = 0; first < range;) {
        struct placement_arc a = placement_arc_from(movement->before.placement, (uint32_t)first);
        struct placement_arc b = placement_arc_from(movement->after.placement, (uint32_t)first);
        uint64_t end = (uint64_t)(a.last < b.last ? a.last : b.last) + 1;
        count(movement, a.server, b.server, end - first);
        first = end;
    }
}

void movement_count_sample(struct movement *movement, const struct survey *sample)
{
    movement->method = METHOD_SAMPLED;
    movement->sample = *sample;
    struct survey room = *sample;
    uint64_t before = survey_size(movement->before.pool);
    uint64_t after = survey_size(movement->after.pool);
    for (uint64_t i = 0; i < before && i < after; i++) {
        struct slice key = survey_key(&room, i);
        movement_count_key(movement, key, key);
    }
}

void movement_count_key(struct movement *movement, struct slice before, struct slice after)
{
    count(movement, placement_locate(movement->before.placement, before),
          placement_locate(movement->after.placement, after), 1);
}

static void collect_move(const void *node, VISIT visit, void *context)
{
    struct move **next = context;
    if (visit == postorder || visit == leaf)
        *(*next)++ = **(struct move *const *)node;
}

void movement_finish(struct movement *movement)
{
    struct move *next = movement->moves = must_calloc(movement->move_count, sizeof *next);
    twalk_r(movement->move_tree, collect_move, &next);
    qsort(movement->moves, movement->move_count, sizeof *next, compare_sizes);

    double total = fmax((double)movement->total, 1);
    movement->moved /= total;
    for (size_t i = 0; i < movement->move_count; i++)
        movement->moves[i].share /= total;
    for (size_t i = 0; i < movement->server_count; i++) {
        movement->servers[i].before /= total;
        movement->servers[i].after /= total;
        movement->servers[i].kept /= total;
    }
}
