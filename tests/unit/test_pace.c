/* When a server's next batch waits for its last. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"
#include "proxy/pace.h"

#define TIMEOUT SECOND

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
    return pace_prefers_waiting(&path->pace, path->offset, TIMEOUT);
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

static struct path busy_path(void)
{
    struct path path = {0};
    waits_after(&path, 50, MILLISECOND);
    assert_true(waits_after(&path, 50, 5 * MILLISECOND));
    return path;
}

static void the_rest_of_a_request_never_waits(void **state)
{
    (void)state;
    struct path path = busy_path();
    uint64_t end = path.offset + 100;
    pace_sent(&path.pace, end, path.now);
    assert_false(pace_prefers_waiting(&path.pace, end - 1, TIMEOUT));
    assert_true(pace_prefers_waiting(&path.pace, end, TIMEOUT));
    /* A large value is offered to the socket ahead of its batch. */
    assert_false(pace_prefers_waiting(&path.pace, end + 1, TIMEOUT));
}

static void nothing_waits_for_a_server_that_needs_much_of_the_timeout(void **state)
{
    (void)state;
    struct path path = busy_path();
    assert_false(waits_after(&path, 2, 600 * MILLISECOND));
}

static void a_wait_is_brief_and_ends_for_one_batch_only(void **state)
{
    (void)state;
    assert_int_equal(pace_longest_wait(TIMEOUT), 10 * MILLISECOND);
    assert_int_equal(pace_longest_wait(20 * MILLISECOND), 2 * MILLISECOND);
    struct path path = busy_path();
    pace_stop_waiting(&path.pace);
    assert_false(pace_prefers_waiting(&path.pace, path.offset, TIMEOUT));
    assert_true(waits_after(&path, 1, 5 * MILLISECOND));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_wait_only_while_the_server_is_what_takes_the_time),
        cmocka_unit_test(a_path_that_has_grown_longer_is_learnt),
        cmocka_unit_test(the_rest_of_a_request_never_waits),
        cmocka_unit_test(nothing_waits_for_a_server_that_needs_much_of_the_timeout),
        cmocka_unit_test(a_wait_is_brief_and_ends_for_one_batch_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
