/* What the schemes promise. Their exact answers are checked against tests/vectors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "placement/hash.h"
#include "placement/placement.h"

#define KEY_COUNT 20000

static const struct placement_server servers[] = {
    {.name = "a", .weight = 1}, {.name = "b", .weight = 1}, {.name = "c", .weight = 2},
    {.name = "d", .weight = 4}, {.name = "e", .weight = 2},
};

static struct placement_options defaults_of(const char *scheme)
{
    struct placement_options options;
    placement_options_init(&options, placement_scheme_find(scheme));
    return options;
}

static bool set(struct placement_options *options, const char *name, const char *text)
{
    const struct placement_option *option = placement_option_find(options->scheme, name);
    assert_non_null(option);
    return placement_options_set(options, option, text);
}

static unsigned owner_of(const struct placement *placement, const char *prefix, unsigned number,
                         const char *suffix)
{
    char key[64];
    char *end = put_slice(put_number(put_slice(key, slice_of(prefix)), number), slice_of(suffix));
    return placement_locate(placement, slice_between(key, end));
}

static void the_default_ring_shares_keys_by_weight(void **state)
{
    (void)state;
    struct placement_options options;
    placement_options_init(&options, NULL);
    struct placement *placement = placement_new(&options, servers, COUNT_OF(servers));
    unsigned counts[COUNT_OF(servers)] = {0};
    for (unsigned key = 0; key < KEY_COUNT; key++)
        counts[owner_of(placement, "key:", key, "")]++;
    for (size_t i = 0; i < COUNT_OF(servers); i++) {
        unsigned fair = KEY_COUNT * servers[i].weight / 10;
        assert_in_range(counts[i], fair * 92 / 100, fair * 108 / 100);
    }
    placement_free(placement);
}

static void an_added_server_takes_keys_and_no_others_move(void **state)
{
    (void)state;
    const char *const schemes[] = {"ring", "groupcache", "crc32-single"};
    const unsigned added = COUNT_OF(servers) - 1;
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct placement_options options = defaults_of(schemes[i]);
        struct placement *before = placement_new(&options, servers, added);
        struct placement *after = placement_new(&options, servers, added + 1);
        unsigned moved = 0;
        for (unsigned key = 0; key < KEY_COUNT; key++) {
            if (owner_of(after, "key:", key, "") == added)
                moved++;
            else
                assert_int_equal(owner_of(after, "key:", key, ""),
                                 owner_of(before, "key:", key, ""));
        }
        assert_in_range(moved, 1, KEY_COUNT - 1);
        placement_free(before);
        placement_free(after);
    }
}

static void every_scheme_takes_a_tag_and_a_prefix(void **state)
{
    (void)state;
    for (size_t i = 0; placement_scheme_at(i); i++) {
        struct placement_options options;
        placement_options_init(&options, placement_scheme_at(i));
        struct placement *plain = placement_new(&options, servers, COUNT_OF(servers));
        assert_true(set(&options, "hash_tag", "{}"));
        assert_true(set(&options, "unhashed_prefix", "{app}:"));
        struct placement *filtered = placement_new(&options, servers, COUNT_OF(servers));
        bool hashes_empty_tag = strstr(placement_scheme_name(options.scheme), "memcached-proxy-");
        for (unsigned key = 0; key < 200; key++) {
            unsigned owner = owner_of(plain, "", key, "");
            assert_int_equal(owner_of(filtered, "x{", key, "}y"), owner);
            assert_int_equal(owner_of(filtered, "{app}:", key, ""), owner);
            assert_int_equal(owner_of(filtered, "{app}:x{", key, "}"), owner);
            assert_int_equal(owner_of(filtered, "{}{", key, "}"),
                             hashes_empty_tag ? placement_locate(plain, SLICE(""))
                                              : owner_of(plain, "{}{", key, "}"));
        }
        placement_free(plain);
        placement_free(filtered);
    }
}

static struct placement *place_with(const char *scheme, const char *option, const char *value)
{
    struct placement_options options = defaults_of(scheme);
    assert_true(!option || set(&options, option, value));
    return placement_new(&options, servers, COUNT_OF(servers));
}

/* Takes `placement`. Its arcs must cover `range`, and agree with where keys go. */
static void assert_arcs(struct placement *placement, hash_function *hash, uint64_t range)
{
    assert_int_equal(placement_arc_range(placement), range);
    uint64_t next = 0;
    while (next < range) {
        struct placement_arc arc = placement_arc_from(placement, (uint32_t)next);
        assert_true(arc.last >= next);
        assert_int_equal(placement_arc_from(placement, arc.last).server, arc.server);
        next = arc.last + UINT64_C(1);
    }
    assert_int_equal(next, range);
    for (unsigned number = 0; number < 1000; number++) {
        char text[NUMBER_DIGITS_MAX];
        struct slice key = slice_between(text, put_number(text, number));
        assert_int_equal(placement_arc_from(placement, hash(key)).server,
                         placement_locate(placement, key));
    }
    placement_free(placement);
}

static void arcs_cover_every_key_hash(void **state)
{
    (void)state;
    assert_arcs(place_with("ring", NULL, NULL), hash_xxh3_high, UINT64_C(1) << 32);
    assert_arcs(place_with("dalli", NULL, NULL), hash_crc32a, UINT64_C(1) << 32);
    assert_arcs(place_with("groupcache", "hash", "crc32"), hash_crc32, 1 << 15);
    assert_arcs(place_with("twemproxy-ketama", "hash", "crc32"), hash_crc32, 1 << 15);
}

/* Takes both. */
static bool hash_alike(struct placement *a, struct placement *b)
{
    bool alike = placement_hash_alike(a, b);
    placement_free(a);
    placement_free(b);
    return alike;
}

static void arcs_compare_only_where_keys_hash_alike(void **state)
{
    (void)state;
    assert_true(hash_alike(place_with("dalli", NULL, NULL), place_with("groupcache", NULL, NULL)));
    assert_false(hash_alike(place_with("dalli", NULL, NULL), place_with("ring", NULL, NULL)));
    assert_false(hash_alike(place_with("dalli", NULL, NULL), place_with("gomemcache", NULL, NULL)));
    assert_false(hash_alike(place_with("ring", NULL, NULL), place_with("ring", "hash_tag", "{}")));
    assert_false(hash_alike(place_with("ring", "unhashed_prefix", "a"),
                            place_with("ring", "unhashed_prefix", "b")));
}

static void only_python_memcached_takes_a_hash_of_zero_for_one(void **state)
{
    (void)state;
    char text[NUMBER_DIGITS_MAX];
    struct slice key = SLICE("a");
    for (unsigned number = 0; hash_crc32(key) != 0; number++)
        key = slice_between(text, put_number(text, number));
    struct placement *perl = place_with("perl-cache-memcached", NULL, NULL);
    struct placement *python = place_with("python-memcached", NULL, NULL);
    assert_int_equal(placement_locate(perl, key), 0);
    assert_int_equal(placement_locate(python, key), 1);
    placement_free(perl);
    placement_free(python);
}

static void points_are_counted_without_overflow(void **state)
{
    (void)state;
    const struct placement_server heavy = {.name = "a", .weight = PLACEMENT_WEIGHT_MAX};
    struct placement_options options = defaults_of("ring");
    assert_true(set(&options, "points", "16777216"));
    assert_int_equal(placement_count_points(&options, &heavy, 1), UINT64_C(16777216000000));
    options = defaults_of("groupcache");
    assert_int_equal(placement_count_points(&options, servers, 5), 250);
    options = defaults_of("crc32-single");
    assert_int_equal(placement_count_points(&options, servers, 5), 5);
}

static void a_bad_option_is_refused_and_changes_nothing(void **state)
{
    (void)state;
    const char *const bad[][2] = {
        {"points", "0"},   {"points", "-1"},    {"points", "16777217"},
        {"points", "1.5"}, {"points", ""},      {"hash", "sha1"},
        {"hash_tag", "{"}, {"hash_tag", "{}}"}, {"unhashed_prefix", ""},
    };
    const struct placement_options defaults = defaults_of("groupcache");
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct placement_options options = defaults;
        assert_false(set(&options, bad[i][0], bad[i][1]));
        assert_true(placement_options_equal(&options, &defaults));
    }
    assert_null(placement_option_find(placement_scheme_find("ring"), "hash"));
    assert_null(placement_option_find(placement_scheme_find("crc32-single"), "points"));
}

static void a_description_names_only_what_differs_from_the_defaults(void **state)
{
    (void)state;
    const struct placement_options defaults = defaults_of("groupcache");
    struct placement_options options = defaults;
    assert_true(set(&options, "points", "50") && set(&options, "hash", "md5") &&
                set(&options, "hash_tag", "{}"));
    assert_false(placement_options_equal(&options, &defaults));

    char *plain = placement_options_describe(&defaults);
    char *changed = placement_options_describe(&options);
    assert_string_equal(plain, "groupcache");
    assert_string_equal(changed, "groupcache (hash md5, hash_tag \"{}\")");
    free(plain);
    free(changed);
}

static void every_scheme_places_a_key_that_is_too_long(void **state)
{
    (void)state;
    char key[8 * PLACEMENT_TEXT_MAX];
    memset(key, 'k', sizeof key);
    for (size_t i = 0; placement_scheme_at(i); i++) {
        struct placement_options options;
        placement_options_init(&options, placement_scheme_at(i));
        struct placement *placement = placement_new(&options, servers, COUNT_OF(servers));
        assert_true(placement_locate(placement, (struct slice){key, sizeof key}) <
                    COUNT_OF(servers));
        placement_free(placement);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_ring_shares_keys_by_weight),
        cmocka_unit_test(an_added_server_takes_keys_and_no_others_move),
        cmocka_unit_test(every_scheme_takes_a_tag_and_a_prefix),
        cmocka_unit_test(arcs_cover_every_key_hash),
        cmocka_unit_test(arcs_compare_only_where_keys_hash_alike),
        cmocka_unit_test(only_python_memcached_takes_a_hash_of_zero_for_one),
        cmocka_unit_test(points_are_counted_without_overflow),
        cmocka_unit_test(a_bad_option_is_refused_and_changes_nothing),
        cmocka_unit_test(a_description_names_only_what_differs_from_the_defaults),
        cmocka_unit_test(every_scheme_places_a_key_that_is_too_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
