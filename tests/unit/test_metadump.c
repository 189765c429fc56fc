/* The lines of `lru_crawler metadump`. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "protocol/metadump.h"

static void an_item_gives_its_decoded_key(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        struct slice key;
    } cases[] = {
        {"key=user%3A1 exp=-1 la=1798261094 cas=2 fetch=no cls=1 size=66\n", SLICE_INIT("user:1")},
        {"key=caf%C3%a9 exp=4102444800\r\n", SLICE_INIT("caf\xc3\xa9")},
        {"key=%00%20%0A%2541+ exp=0", SLICE_INIT("\0 \n%41+")},
        {"key=END exp=7", SLICE_INIT("END")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct metadump_item item;
        assert_int_equal(metadump_parse(slice_of(cases[i].line), &item), METADUMP_ITEM);
        assert_true(slice_equal(metadump_key(&item), cases[i].key));
    }
}

static void an_item_gives_the_details_that_its_line_has(void **state)
{
    (void)state;
    struct metadump_item item;
    struct slice line = SLICE("key=a exp=-1 la=1798261094 cas=18446744073709551615 fetch=yes "
                              "cls=12 size=1066 flags=3 ext_page=1 ext_offset=2 \n");
    assert_int_equal(metadump_parse(line, &item), METADUMP_ITEM);
    assert_int_equal(item.last_access, 1798261094);
    assert_true(item.cas == UINT64_MAX && item.was_fetched);
    assert_int_equal(item.slab_class, 12);
    assert_int_equal(item.size, 1066);

    line = SLICE("key=a exp=-1 la= cas=2x fetch=no\r\n");
    assert_int_equal(metadump_parse(line, &item), METADUMP_ITEM);
    assert_false(item.last_access || item.cas || item.was_fetched || item.slab_class || item.size);
}

static void only_a_version_that_is_known_to_survive_it_is_hung_up_on(void **state)
{
    (void)state;
    static const char *const safe[] = {"1.6.26",  "1.6.26\r\n", "1.6.45_3_gabc",
                                       "1.6.100", "1.7.0",      "2.0"};
    static const char *const unsafe[] = {"1.6.25", "1.6.9", "1.5.99", "1.6", "1.6.", "UNKNOWN", ""};
    for (size_t i = 0; i < COUNT_OF(safe); i++)
        assert_true(metadump_can_hang_up(slice_of(safe[i])));
    for (size_t i = 0; i < COUNT_OF(unsafe); i++)
        assert_false(metadump_can_hang_up(slice_of(unsafe[i])));
}

static void other_lines_are_told_apart(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        enum metadump_line kind;
    } cases[] = {
        {"OK\r\n", METADUMP_BEGIN},
        {"ERROR Too many open connections\r\n", METADUMP_CROWDED},
        {"END\r\n", METADUMP_END},
        {"NOTSTARTED no items to crawl\r\n", METADUMP_END},
        {"BUSY currently processing crawler request\r\n", METADUMP_BUSY},
        {"ERROR locked try again later\r\n", METADUMP_BUSY},
        {"ERROR\r\n", METADUMP_REFUSED},
        {"ERROR metadump not allowed\r\n", METADUMP_REFUSED},
        {"CLIENT_ERROR lru crawler disabled\r\n", METADUMP_REFUSED},
        {"BADCLASS invalid class id\r\n", METADUMP_REFUSED},
        {"", METADUMP_MALFORMED},
        {"ENDING", METADUMP_MALFORMED},
        {"key= exp=1", METADUMP_MALFORMED},
        {"key=a%4 exp=1", METADUMP_MALFORMED},
        {"key=a%-1 exp=1", METADUMP_MALFORMED},
        {"key=a exp=-2", METADUMP_MALFORMED},
        {"key=a exp=9223372036854775808", METADUMP_MALFORMED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct metadump_item item;
        assert_int_equal(metadump_parse(slice_of(cases[i].line), &item), cases[i].kind);
    }
}

static void a_line_cut_before_its_expiry_is_no_item(void **state)
{
    (void)state;
    const struct slice line = SLICE("key=a%3Ab exp=-1");
    for (size_t size = 1; size < line.size; size++) {
        /* Of the exact size, so that a sanitizer sees a read past it. */
        char *copy = malloc(size);
        put_slice(copy, (struct slice){line.data, size});
        struct metadump_item item;
        assert_int_equal(metadump_parse((struct slice){copy, size}, &item), METADUMP_MALFORMED);
        free(copy);
    }
}

static void the_limit_on_a_key_applies_after_decoding(void **state)
{
    (void)state;
    for (size_t size = METADUMP_KEY_MAX; size <= METADUMP_KEY_MAX + 1; size++) {
        char line[METADUMP_LINE_MAX];
        char *end = put_slice(line, SLICE("key="));
        for (size_t i = 0; i < size; i++)
            end = put_slice(end, SLICE("%3A"));
        end = put_slice(end, SLICE(" exp=-1"));
        struct metadump_item item;
        assert_int_equal(metadump_parse(slice_between(line, end), &item),
                         size == METADUMP_KEY_MAX ? METADUMP_ITEM : METADUMP_MALFORMED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_item_gives_its_decoded_key),
        cmocka_unit_test(an_item_gives_the_details_that_its_line_has),
        cmocka_unit_test(only_a_version_that_is_known_to_survive_it_is_hung_up_on),
        cmocka_unit_test(other_lines_are_told_apart),
        cmocka_unit_test(a_line_cut_before_its_expiry_is_no_item),
        cmocka_unit_test(the_limit_on_a_key_applies_after_decoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
