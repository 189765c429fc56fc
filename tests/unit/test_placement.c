/* What the schemes promise. Their exact answers are checked against tests/vectors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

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
        for (unsigned key = 0; key < 200; key++) {
            unsigned owner = owner_of(plain, "", key, "");
            assert_int_equal(owner_of(filtered, "x{", key, "}y"), owner);
            assert_int_equal(owner_of(filtered, "{app}:", key, ""), owner);
            assert_int_equal(owner_of(filtered, "{app}:x{", key, "}"), owner);
            assert_int_equal(owner_of(filtered, "{}{", key, "}"), owner_of(plain, "{}{", key, "}"));
        }
        placement_free(plain);
        placement_free(filtered);
    }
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_ring_shares_keys_by_weight),
        cmocka_unit_test(an_added_server_takes_keys_and_no_others_move),
        cmocka_unit_test(every_scheme_takes_a_tag_and_a_prefix),
        cmocka_unit_test(points_are_counted_without_overflow),
        cmocka_unit_test(a_bad_option_is_refused_and_changes_nothing),
        cmocka_unit_test(a_description_names_only_what_differs_from_the_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
