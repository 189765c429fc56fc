/* When a server's next batch waits for its last. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"
#include "proxy/pace.h"

struct path {
    struct pace pace;
    uint64_t offset;
    int64_t now;
};

static bool waits_after(struct path *path, unsigned trips, int64_t each)
{
    for (unsigned i = 0; i < trips; i++) {
        pace_sent(&path->pace, ++path->offset, path->now);
        path->now += each;
        pace_answered(&path->pace, path->offset, path->now);
    }
    return pace_prefers_waiting(&path->pace);
}

static void requests_wait_only_while_the_server_is_what_takes_the_time(void **state)
{
    (void)state;
    struct path path = {0};
    assert_false(waits_after(&path, 50, MILLISECOND));
    assert_false(waits_after(&path, 50, 2 * MILLISECOND));
    assert_true(waits_after(&path, 50, 5 * MILLISECOND));
    assert_false(waits_after(&path, 50, MILLISECOND));
}

static void a_path_that_has_grown_longer_is_learnt(void **state)
{
    (void)state;
    struct path path = {0};
    waits_after(&path, 50, MILLISECOND);
    assert_true(waits_after(&path, 50, 10 * MILLISECOND));
    assert_false(waits_after(&path, 6100, 10 * MILLISECOND));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_wait_only_while_the_server_is_what_takes_the_time),
        cmocka_unit_test(a_path_that_has_grown_longer_is_learnt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
