/* The book of pools' tallies. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "route/tally.h"

static uint64_t failovers(struct tally_book *book)
{
    struct pool_tally total = {0};
    tally_book_add_up(book, &total);
    return total.failovers;
}

static void a_pool_goes_with_its_last_routing_and_stays_in_the_total(void **state)
{
    (void)state;
    struct tally_book book;
    tally_book_init(&book, 2);
    struct pool_tally *tallies = tally_book_open(&book, "main");
    assert_ptr_equal(tally_book_open(&book, "main"), tallies);
    counter_add(&tallies[0].failovers, 1);
    tally_book_close(&book, tallies);
    counter_add(&tallies[1].failovers, 2);
    assert_int_equal(failovers(&book), 3);

    tally_book_close(&book, tallies);

    assert_true(list_is_empty(&book.pages));
    assert_int_equal(failovers(&book), 3);
    tally_book_fini(&book);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_goes_with_its_last_routing_and_stays_in_the_total)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
