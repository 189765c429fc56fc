/* The keys that have just moved. A false match would make a key miss. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "route/vacated.h"

#define NOW (1000 * SECOND)

static struct destination moving(int from, int to)
{
    return (struct destination){.home = to, .other_count = 1, .others = {{from, true}}};
}

static void a_key_is_remembered_for_a_second(void **state)
{
    (void)state;
    struct vacated *vacated = vacated_new();
    struct destination destination = moving(0, 1);
    assert_false(vacated_has(vacated, &destination, SLICE("k"), NOW));
    vacated_add(vacated, &destination, SLICE("k"), NOW);
    assert_true(vacated_has(vacated, &destination, SLICE("k"), NOW - 1));
    assert_true(vacated_has(vacated, &destination, SLICE("k"), NOW + SECOND * 9 / 10));
    assert_false(vacated_has(vacated, &destination, SLICE("k"), NOW + SECOND));
    free(vacated);
}

static void no_short_key_stands_for_another_with_another_destination(void **state)
{
    (void)state;
    struct vacated *vacated = vacated_new();
    for (int from = 0; from < 16; from++) {
        struct destination destination = moving(from, 16);
        for (int number = 0; number < 1000; number++) {
            char key[8];
            (void)snprintf(key, sizeof key, "%d", number);
            assert_false(vacated_has(vacated, &destination, slice_of(key), NOW));
            vacated_add(vacated, &destination, slice_of(key), NOW);
        }
    }
    free(vacated);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_is_remembered_for_a_second),
        cmocka_unit_test(no_short_key_stands_for_another_with_another_destination),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
