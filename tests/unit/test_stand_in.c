/* Where a key goes while some servers cannot be used. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "placement/placement.h"

#define KEY_COUNT 3000
#define ALL_USABLE 0x1fU

static const struct placement_server servers[] = {
    {.name = "a", .weight = 1}, {.name = "b", .weight = 1}, {.name = "c", .weight = 1},
    {.name = "d", .weight = 1}, {.name = "e", .weight = 1},
};

struct health {
    unsigned usable; /* a bit for each server */
    unsigned questions;
};

static bool is_usable(void *context, unsigned server)
{
    struct health *health = context;
    health->questions++;
    return health->usable >> server & 1;
}

static struct placement *place(const struct placement_scheme *scheme,
                               const struct placement_server *list, size_t count)
{
    struct placement_options options;
    placement_options_init(&options, scheme);
    placement_options_set(&options, placement_option_find(scheme, "hash_tag"), "{}");
    return placement_new(&options, list, count);
}

static struct slice key_of(unsigned number, char text[32])
{
    return slice_between(text, put_number(put_slice(text, SLICE("key:")), number));
}

static int stand_in(const struct placement *placement, struct slice key, unsigned usable)
{
    return placement_stand_in(placement, key, is_usable, &(struct health){.usable = usable});
}

static void a_key_stays_put_until_its_own_server_goes(void **state)
{
    (void)state;
    for (size_t i = 0; placement_scheme_at(i); i++) {
        struct placement *placement = place(placement_scheme_at(i), servers, COUNT_OF(servers));
        for (unsigned number = 0; number < 50; number++) {
            char text[32];
            struct slice key = key_of(number, text);
            assert_int_equal(stand_in(placement, key, ALL_USABLE),
                             placement_locate(placement, key));
            assert_int_equal(stand_in(placement, key, 0), -1);
            for (unsigned usable = 1; usable <= ALL_USABLE; usable++) {
                int chosen = stand_in(placement, key, usable);
                assert_true(chosen >= 0 && (usable >> chosen & 1));
                for (int other = 0; other < (int)COUNT_OF(servers); other++) {
                    if (other != chosen)
                        assert_int_equal(stand_in(placement, key, usable & ~(1U << other)), chosen);
                }
            }
        }
        placement_free(placement);
    }
}

static void on_a_ring_it_is_the_owner_if_the_server_were_removed(void **state)
{
    (void)state;
    const char *const schemes[] = {"ring", "groupcache", "crc32-single", "libmemcached-ketama"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct placement *whole = place(placement_scheme_find(schemes[i]), servers, 5);
        struct placement *fewer = place(placement_scheme_find(schemes[i]), servers, 3);
        char text[32];
        for (unsigned number = 0; number < KEY_COUNT; number++)
            assert_int_equal(stand_in(whole, key_of(number, text), 0x7),
                             placement_locate(fewer, key_of(number, text)));
        placement_free(whole);
        placement_free(fewer);
    }
}

static void with_no_ring_the_others_share_a_servers_keys(void **state)
{
    (void)state;
    struct placement *placement = place(placement_scheme_find("gomemcache"), servers, 5);
    unsigned counts[COUNT_OF(servers)] = {0};
    char text[32];
    for (unsigned number = 0; number < 5 * KEY_COUNT; number++) {
        struct slice key = key_of(number, text);
        if (placement_locate(placement, key) == 0)
            counts[stand_in(placement, key, ALL_USABLE - 1)]++;
    }
    for (size_t i = 1; i < COUNT_OF(servers); i++)
        assert_in_range(counts[i], KEY_COUNT / 5, KEY_COUNT / 3);
    placement_free(placement);
}

/* Proxies of two versions may serve one pool. The answers were worked out apart from this code. */
static void the_choice_with_no_ring_is_fixed(void **state)
{
    (void)state;
    struct placement *placement = place(placement_scheme_find("gomemcache"), servers, 5);
    const char expected[] = "cababacaaeaadddeeccbbdcadcaedacd";
    for (unsigned number = 0; expected[number]; number++) {
        char text[32];
        struct slice key = key_of(number, text);
        unsigned others = ALL_USABLE & ~(1U << placement_locate(placement, key));
        assert_int_equal('a' + stand_in(placement, key, others), expected[number]);
    }
    placement_free(placement);
}

static void keys_with_one_tag_stay_together(void **state)
{
    (void)state;
    for (size_t i = 0; placement_scheme_at(i); i++) {
        struct placement *placement = place(placement_scheme_at(i), servers, COUNT_OF(servers));
        for (unsigned usable = 1; usable <= ALL_USABLE; usable++)
            assert_int_equal(stand_in(placement, SLICE("a{42}"), usable),
                             stand_in(placement, SLICE("{42}:b"), usable));
        placement_free(placement);
    }
}

static void a_server_with_no_points_is_the_last_resort(void **state)
{
    (void)state;
    const struct placement_server list[] = {{.name = "a", .weight = 1000},
                                            {.name = "b", .weight = 1}};
    struct placement *placement = place(placement_scheme_find("twemproxy-ketama"), list, 2);
    assert_int_equal(stand_in(placement, SLICE("key"), 0x2), 1);
    placement_free(placement);
}

static void a_usable_owner_or_a_dead_pool_takes_few_questions(void **state)
{
    (void)state;
    struct placement *placement = place(placement_scheme_find("ring"), servers, COUNT_OF(servers));
    struct health alive = {.usable = ALL_USABLE};
    struct health dead = {0};
    placement_stand_in(placement, SLICE("key"), is_usable, &alive);
    placement_stand_in(placement, SLICE("key"), is_usable, &dead);
    assert_int_equal(alive.questions, 1);
    assert_in_range(dead.questions, COUNT_OF(servers), COUNT_OF(servers) + 1);
    placement_free(placement);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_stays_put_until_its_own_server_goes),
        cmocka_unit_test(on_a_ring_it_is_the_owner_if_the_server_were_removed),
        cmocka_unit_test(with_no_ring_the_others_share_a_servers_keys),
        cmocka_unit_test(the_choice_with_no_ring_is_fixed),
        cmocka_unit_test(keys_with_one_tag_stay_together),
        cmocka_unit_test(a_server_with_no_points_is_the_last_resort),
        cmocka_unit_test(a_usable_owner_or_a_dead_pool_takes_few_questions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
