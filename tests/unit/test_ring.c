#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/slice.h"
#include "placement/ring.h"

static uint32_t random_hash(unsigned *seed)
{
    uint32_t high = (uint32_t)rand_r(seed);
    return (high << 16) ^ (uint32_t)rand_r(seed);
}

/* The earliest of the points that are the shortest way ahead, going round. */
static unsigned successor_by_scan(const uint32_t *hashes, size_t count, uint32_t hash)
{
    unsigned nearest = 0;
    for (unsigned i = 1; i < count; i++) {
        if (hashes[i] - hash < hashes[nearest] - hash)
            nearest = i;
    }
    return nearest;
}

/* Gives each point a server of its own, and looks on and beside every point, and at random. */
static void assert_ring_agrees_with_scan(const uint32_t *hashes, size_t count)
{
    struct ring_point *points = must_calloc(count, sizeof *points);
    for (size_t i = 0; i < count; i++)
        points[i] = (struct ring_point){hashes[i], (uint16_t)i};
    struct ring ring;
    assert_true(ring_init(&ring, points, count));

    unsigned seed = 7;
    for (size_t i = 0; i < count; i++) {
        const uint32_t keys[] = {
            0, hashes[i] - 1, hashes[i], hashes[i] + 1, random_hash(&seed), UINT32_MAX,
        };
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            assert_int_equal(ring_successor(&ring, keys[k]),
                             successor_by_scan(hashes, count, keys[k]));
    }
    ring_fini(&ring);
}

/* Rings of many sizes, with hashes that are random in the bits of `mask`, plus `base`. */
static void assert_random_rings_agree(uint32_t base, uint32_t mask)
{
    unsigned seed = 1;
    uint32_t hashes[1000];
    for (size_t count = 1; count <= COUNT_OF(hashes); count += 1 + count / 4) {
        for (size_t i = 0; i < count; i++)
            hashes[i] = base + (random_hash(&seed) & mask);
        assert_ring_agrees_with_scan(hashes, count);
    }
}

static void a_hash_belongs_to_the_next_point(void **state)
{
    (void)state;
    assert_random_rings_agree(0, UINT32_MAX);
}

static void points_may_be_bunched_anywhere(void **state)
{
    (void)state;
    assert_random_rings_agree(0, 0x7fff);
    assert_random_rings_agree(0x80000000, 0x7fff);
    assert_random_rings_agree(0xffff8000, 0x7fff);
    assert_random_rings_agree(0, 0xc00000ff);
}

static void the_earliest_of_equal_points_owns_them(void **state)
{
    (void)state;
    assert_random_rings_agree(0, 0xf0000000);
    assert_random_rings_agree(12345, 0);
}

static void points_may_lie_at_the_very_ends(void **state)
{
    (void)state;
    assert_random_rings_agree(0, 0);
    assert_random_rings_agree(UINT32_MAX, 0);
    assert_random_rings_agree(UINT32_MAX - 1, 3);
}

static void looking_back_a_hash_belongs_to_the_point_at_or_before_it(void **state)
{
    (void)state;
    const uint32_t hashes[] = {0, 10, 10, 20, UINT32_MAX};
    const uint32_t owners[][2] = {
        {0, 0}, {9, 0}, {10, 2}, {19, 2}, {20, 3}, {UINT32_MAX - 1, 3}, {UINT32_MAX, 4}};
    struct ring_point *points = must_calloc(COUNT_OF(hashes), sizeof *points);
    for (size_t i = 0; i < COUNT_OF(hashes); i++)
        points[i] = (struct ring_point){hashes[i], (uint16_t)i};
    struct ring ring;
    assert_true(ring_init_looking_back(&ring, points, COUNT_OF(hashes)));
    for (size_t i = 0; i < COUNT_OF(owners); i++)
        assert_int_equal(ring_successor(&ring, owners[i][0]), owners[i][1]);
    ring_fini(&ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hash_belongs_to_the_next_point),
        cmocka_unit_test(points_may_be_bunched_anywhere),
        cmocka_unit_test(the_earliest_of_equal_points_owns_them),
        cmocka_unit_test(points_may_lie_at_the_very_ends),
        cmocka_unit_test(looking_back_a_hash_belongs_to_the_point_at_or_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
