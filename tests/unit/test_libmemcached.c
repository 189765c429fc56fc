/* The libmemcached schemes against libmemcached itself, on random pools. It connects to nothing. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <libmemcached/memcached.h>
#include <limits.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "placement/placement.h"

/* libmemcached aborts on a ring of more. */
#define SERVERS_MAX 100
#define KEYS_PER_POOL 300

static const struct {
    const char *name;
    memcached_hash_t theirs;
} hashes[] = {
    {"one_at_a_time", MEMCACHED_HASH_DEFAULT},
    {"md5", MEMCACHED_HASH_MD5},
    {"crc32", MEMCACHED_HASH_CRC},
    {"fnv1_64", MEMCACHED_HASH_FNV1_64},
    {"fnv1a_64", MEMCACHED_HASH_FNV1A_64},
    {"fnv1_32", MEMCACHED_HASH_FNV1_32},
    {"fnv1a_32", MEMCACHED_HASH_FNV1A_32},
    {"murmur", MEMCACHED_HASH_MURMUR},
    {"murmur3", MEMCACHED_HASH_MURMUR3},
    {"jenkins", MEMCACHED_HASH_JENKINS},
};

/* How a program sets libmemcached up, and the scheme that should match. */
struct setup {
    const char *scheme;
    memcached_behavior_t behavior;
    uint64_t value;
    bool adds_servers_first;
};

struct pool {
    struct address addresses[SERVERS_MAX];
    struct placement_server servers[SERVERS_MAX];
    size_t count;
};

static char *random_address(unsigned index, unsigned *seed)
{
    int number = rand_r(seed) % 250;
    int port = rand_r(seed) % 2 ? ADDRESS_DEFAULT_PORT : 1 + rand_r(seed) % 65535;
    switch (rand_r(seed) % 4) {
    case 0:
        return must_format("127.0.%d.%u:%d", number, index + 1, port);
    case 1:
        return must_format("Cache-%d-%u.invalid:%d", number, index, port);
    case 2:
        return must_format("[2001:db8::%d:%u]:%d", number, index, port);
    default:
        return must_format("/nonexistent/%d-%u.sock", number, index);
    }
}

static void pool_init(struct pool *pool, size_t count, unsigned weight_max, unsigned *seed)
{
    pool->count = count;
    for (unsigned i = 0; i < count; i++) {
        char *text = random_address(i, seed);
        assert_null(address_init(&pool->addresses[i], text, NULL));
        free(text);
        unsigned weight = 1 + (unsigned)rand_r(seed) % weight_max;
        pool->servers[i] = (struct placement_server){&pool->addresses[i], NULL, weight};
    }
}

static void add_servers(memcached_st *client, const struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++) {
        const struct address *address = &pool->addresses[i];
        unsigned weight = (unsigned)pool->servers[i].weight;
        memcached_return_t result =
            address->kind == ADDRESS_UNIX
                ? memcached_server_add_unix_socket_with_weight(client, address->host, weight)
                : memcached_server_add_with_weight(client, address->host, address->port, weight);
        assert_int_equal(result, MEMCACHED_SUCCESS);
    }
}

static memcached_st *their_client(const struct setup *setup, size_t hash, const struct pool *pool)
{
    memcached_st *client = must(memcached_create(NULL));
    if (setup->adds_servers_first) {
        memcached_behavior_set(client, MEMCACHED_BEHAVIOR_HASH, hashes[hash].theirs);
        add_servers(client, pool);
    }
    memcached_behavior_set(client, setup->behavior, setup->value);
    if (!setup->adds_servers_first) {
        memcached_behavior_set(client, MEMCACHED_BEHAVIOR_HASH, hashes[hash].theirs);
        add_servers(client, pool);
    }
    return client;
}

static struct placement *our_placement(const struct setup *setup, size_t hash,
                                       const struct pool *pool)
{
    const struct placement_scheme *scheme = placement_scheme_find(setup->scheme);
    struct placement_options options;
    placement_options_init(&options, scheme);
    placement_options_set(&options, placement_option_find(scheme, "hash"), hashes[hash].name);
    if (setup->adds_servers_first)
        placement_options_set(&options, placement_option_find(scheme, "ignore_weights"), "true");
    return placement_new(&options, pool->servers, pool->count);
}

static void assert_pool_agrees(const struct setup *setup, size_t hash, const struct pool *pool,
                               unsigned *seed)
{
    memcached_st *client = their_client(setup, hash, pool);
    struct placement *placement = our_placement(setup, hash, pool);
    for (unsigned n = 0; n < KEYS_PER_POOL; n++) {
        char key[PLACEMENT_TEXT_MAX];
        size_t size = 1 + (size_t)rand_r(seed) % sizeof key;
        /* Where `char` is unsigned, libmemcached differs from its own x86 build past ASCII. */
        for (size_t i = 0; i < size; i++)
            key[i] = (char)('!' + rand_r(seed) % ((CHAR_MIN < 0 ? 256 : 128) - '!'));
        if (placement_locate(placement, (struct slice){key, size}) !=
            memcached_generate_hash(client, key, size))
            fail_msg("%s with %s differs on %zu servers", setup->scheme, hashes[hash].name,
                     pool->count);
    }
    placement_free(placement);
    memcached_free(client);
}

/* Every hash, with equal, mild and wild weights. 25 and 100 are sizes at which rounding shows. */
static void assert_random_pools_agree(struct setup setup)
{
    static const unsigned weight_maxima[] = {1, 4, 5000};
    unsigned seed = 1;
    for (size_t round = 0; round < COUNT_OF(hashes) * COUNT_OF(weight_maxima); round++) {
        size_t count = round % 4 == 0 ? 25 : 1 + (size_t)rand_r(&seed) % 40;
        struct pool pool;
        pool_init(&pool, round < 2 ? SERVERS_MAX : count,
                  weight_maxima[round % COUNT_OF(weight_maxima)], &seed);
        assert_pool_agrees(&setup, round % COUNT_OF(hashes), &pool, &seed);
        for (size_t i = 0; i < pool.count; i++)
            address_fini(&pool.addresses[i]);
    }
}

static void modula_agrees(void **state)
{
    (void)state;
    assert_random_pools_agree((struct setup){"libmemcached-modula", MEMCACHED_BEHAVIOR_DISTRIBUTION,
                                             MEMCACHED_DISTRIBUTION_MODULA, false});
}

static void ketama_agrees(void **state)
{
    (void)state;
    assert_random_pools_agree(
        (struct setup){"libmemcached-ketama", MEMCACHED_BEHAVIOR_KETAMA, 1, false});
}

static void ketama_chosen_after_the_servers_ignores_weights(void **state)
{
    (void)state;
    assert_random_pools_agree((struct setup){"libmemcached-ketama", MEMCACHED_BEHAVIOR_DISTRIBUTION,
                                             MEMCACHED_DISTRIBUTION_CONSISTENT, true});
}

static void weighted_ketama_agrees(void **state)
{
    (void)state;
    assert_random_pools_agree((struct setup){"libmemcached-ketama-weighted",
                                             MEMCACHED_BEHAVIOR_KETAMA_WEIGHTED, 1, false});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(modula_agrees),
        cmocka_unit_test(ketama_agrees),
        cmocka_unit_test(ketama_chosen_after_the_servers_ignores_weights),
        cmocka_unit_test(weighted_ketama_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
