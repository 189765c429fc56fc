/* What a request does to its item, and how failover_ttl cuts its lifetimes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <time.h>

#include <cmocka.h>

#include "protocol/effect.h"
#include "protocol/request_parse.h"
#include "protocol/request_write.h"

/* `line` lacks its ending, and a value that it announces has one byte. */
static void parse(struct request *request, const char *line)
{
    static char input[256];
    const struct request_limits limits = {.value = 100, .line = 20000};
    (void)snprintf(input, sizeof input, "%s\r\nx\r\n", line);
    assert_int_equal(request_parse(request, slice_of(input), 0, &limits).status, PARSE_READY);
}

static void assert_cut(const char *line, int32_t seconds, const char *expected)
{
    struct request request;
    char written[REQUEST_WRITE_MAX + 1];
    parse(&request, line);
    effect_limit_lifetime(&request, seconds);
    *request_write_line(written, &request, 0, 0) = '\0';
    assert_string_equal(written, expected);
}

static void each_request_has_its_effect(void **state)
{
    (void)state;
    static const char *const lines[][24] = {
        [EFFECT_NONE] = {"get k", "gets k", "mg k v c t", "mg k R9", "me k", "version"},
        [EFFECT_TOUCH] = {"touch k 0", "touch k 2592000", "touch k 2147483647", "gat 9 k",
                          "gats 0 k", "mg k T9", "mg k T0"},
        [EFFECT_UPDATE] = {"add k 0 0 1",     "replace k 0 0 1", "append k 0 0 1",
                           "prepend k 0 0 1", "cas k 0 0 1 7",   "incr k 1",
                           "decr k 1",        "touch k -1",      "touch k 2592001",
                           "gat -1 k",        "gats -1 k",       "mg k T-1",
                           "mg k N9",         "mg k N9 T9",      "ms k 1 C7",
                           "ms k 1 ME",       "ms k 1 MA",       "ms k 1 MP",
                           "ms k 1 MR",       "md k C7",         "ma k",
                           "ma k MD"},
        [EFFECT_OVERWRITE] = {"set k 0 0 1", "set k 0 -1 1", "delete k", "ms k 1", "ms k 1 MS T9",
                              "md k", "md k I T9"},
    };
    for (size_t effect = 0; effect < COUNT_OF(lines); effect++) {
        for (const char *const *line = lines[effect]; *line; line++) {
            struct request request;
            parse(&request, *line);
            if (effect_of(&request) != effect)
                fail_msg("%s has the effect %d", *line, effect_of(&request));
        }
    }
}

static void a_longer_lifetime_is_cut_and_a_shorter_one_is_kept(void **state)
{
    (void)state;
    static const char *const forms[][2] = {
        {"set k 0 ", " 1"},    {"add k 0 ", " 1"}, {"replace k 0 ", " 1"}, {"cas k 0 ", " 1 7"},
        {"append k 0 ", " 1"}, {"touch k ", ""},   {"gat ", " k"},         {"gats ", " k"},
        {"ms k 1 T", ""},      {"mg k T", " v"},   {"mg k N", " R900"},    {"md k I T", ""},
        {"ma k N", " J900"},   {"ma k T", ""},     {"ms k 1 MA N", " T9"},
    };
    const long now = time(NULL);
    const long lifetimes[][2] = {
        {0, 600},
        {1, 1},
        {600, 600},
        {601, 600},
        {-1, -1},
        {LIFETIME_RELATIVE_MAX, 600},
        {LIFETIME_RELATIVE_MAX + 1, LIFETIME_RELATIVE_MAX + 1},
        {now + 300, now + 300},
        {now + 9000, 600},
        {INT32_MAX, 600},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        for (size_t j = 0; j < COUNT_OF(lifetimes); j++) {
            char lines[2][64];
            for (size_t k = 0; k < 2; k++)
                (void)snprintf(lines[k], sizeof lines[k], "%s%ld%s", forms[i][0], lifetimes[j][k],
                               forms[i][1]);
            assert_cut(lines[0], 600, lines[1]);
        }
    }
}

static void only_a_store_is_given_a_lifetime_that_it_lacks(void **state)
{
    (void)state;
    static const char *const lines[] = {"get k",  "incr k 900", "delete k", "mg k v",
                                        "md k I", "ma k D900",  "me k"};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_cut(lines[i], 60, lines[i]);
    assert_cut("ms k 1 F900", 60, "ms k 1 F900 T60");
}

/* A server refuses a line of more flags, and then runs its value as a command. */
static void a_lifetime_never_makes_a_line_too_long(void **state)
{
    (void)state;
    assert_cut("ms k 1 c f h k l s t u v C1 D1 F1 I J1 MS", 60,
               "ms k 1 c f h k l s t u v C1 D1 F1 I J1 MS T60");
    assert_cut("ms k 1 c f h k l s t u v C1 D1 F1 I J1 MS R1", 60,
               "ms k 1 c T60 h k l s t u v C1 D1 F1 I J1 MS R1");
    assert_cut("ms Zm9v 1 b c f h k l s t u v C1 D1 F1 I J1 MS", 60,
               "ms Zm9v 1 b c T60 h k l s t u v C1 D1 F1 I J1 MS");
    assert_cut("ms Zm9v 1 b a c d e g i j k m n o p r s w", 60,
               "ms Zm9v 1 b a c d e g i j k m n o p r s w");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_has_its_effect),
        cmocka_unit_test(a_longer_lifetime_is_cut_and_a_shorter_one_is_kept),
        cmocka_unit_test(only_a_store_is_given_a_lifetime_that_it_lacks),
        cmocka_unit_test(a_lifetime_never_makes_a_line_too_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
