/* The book of pools' stats. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "server/stats.h"

static uint64_t failovers(struct stats_book *book)
{
    struct pool_stats total = {0};
    stats_book_add_up(book, &total);
    return total.failovers;
}

static void a_pool_goes_with_its_last_snapshot_and_stays_in_the_total(void **state)
{
    (void)state;
    struct stats_book book;
    stats_book_init(&book, 2);
    struct pool_stats *stats = stats_book_open(&book, "main");
    assert_ptr_equal(stats_book_open(&book, "main"), stats);
    counter_add(&stats[0].failovers, 1);
    stats_book_close(&book, stats);
    counter_add(&stats[1].failovers, 2);
    assert_int_equal(failovers(&book), 3);

    stats_book_close(&book, stats);

    assert_true(list_is_empty(&book.pages));
    assert_int_equal(failovers(&book), 3);
    stats_book_fini(&book);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_goes_with_its_last_snapshot_and_stays_in_the_total)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
