/* When a worker spaces its turns. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/clock.h"
#include "worker/poll_delay.h"

struct load {
    struct poll_delay delay;
    int64_t now;
    uint64_t reads;
};

/* Ten milliseconds of turns, each with one read. */
static int64_t length_after(struct load *load, int64_t gap, unsigned waiting)
{
    for (int64_t end = load->now + 10 * MILLISECOND; load->now < end;) {
        load->now += gap;
        poll_delay_note_turn(&load->delay, load->now, ++load->reads, waiting);
    }
    return load->delay.length;
}

static void a_few_clients_never_wait_however_quick_they_are(void **state)
{
    (void)state;
    struct load load = {0};
    assert_int_equal(length_after(&load, 5, 1), 0);
    assert_int_equal(length_after(&load, 5, 7), 0);
}

static void the_delay_grows_with_the_waiting_clients_up_to_a_bound(void **state)
{
    (void)state;
    struct load load = {0};
    assert_int_equal(length_after(&load, 10, 16), 128);
    assert_int_equal(length_after(&load, 10, 5000), POLL_DELAY_MAX);
}

static void many_clients_with_little_traffic_do_not_wait(void **state)
{
    (void)state;
    struct load load = {0};
    assert_int_equal(length_after(&load, MILLISECOND, 5000), 0);
}

static void the_first_turn_after_a_lull_ends_the_delay(void **state)
{
    (void)state;
    struct load load = {0};
    assert_int_equal(length_after(&load, 10, 64), POLL_DELAY_MAX);
    assert_int_equal(length_after(&load, SECOND, 1), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_few_clients_never_wait_however_quick_they_are),
        cmocka_unit_test(the_delay_grows_with_the_waiting_clients_up_to_a_bound),
        cmocka_unit_test(many_clients_with_little_traffic_do_not_wait),
        cmocka_unit_test(the_first_turn_after_a_lull_ends_the_delay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
