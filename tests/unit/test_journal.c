/* Which keys a journal marks stale, and what it takes to clear them. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "server/journal_write.h"

#define KEY SLICE("key")
#define ROOMY (64U << 20)
#define TIGHT 1024
#define MANY 5000

struct book {
    struct journal_budget budget;
    _Atomic unsigned roles;
    struct journal *journal;
};

static int open_book(void **state)
{
    struct book *book = test_calloc(1, sizeof *book);
    book->budget.limit = ROOMY;
    book->journal = journal_new(&book->budget, &book->roles);
    *state = book;
    return 0;
}

static int close_book(void **state)
{
    struct book *book = *state;
    journal_free(book->journal);
    assert_int_equal(book->budget.used, 0);
    assert_int_equal(book->budget.users, 0);
    test_free(book);
    return 0;
}

/* It lasts until the thread's next call. */
static struct slice numbered(const char *prefix, unsigned number)
{
    static _Thread_local char text[32];
    (void)snprintf(text, sizeof text, "%s%u", prefix, number);
    return slice_of(text);
}

static enum journal_verdict verdict(struct journal *journal, struct slice key)
{
    return journal_check(journal, key, JOURNAL_AS_OWN, JOURNAL_POOL(0), NULL);
}

static journal_ticket now(struct journal *journal)
{
    return journal_summarise(journal).ticket;
}

static void mark_many(struct journal *journal, const char *prefix, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        journal_mark(journal, numbered(prefix, i), 0);
}

static unsigned count_stale(struct journal *journal, const char *prefix, uint64_t pools)
{
    unsigned count = 0;
    for (unsigned i = 0; i < MANY; i++)
        count += journal_check(journal, numbered(prefix, i), JOURNAL_AS_OWN, pools, NULL) ==
                 JOURNAL_STALE;
    return count;
}

static void overflow(struct book *book)
{
    book->budget.limit = TIGHT;
    mark_many(book->journal, "filler", MANY);
    assert_true(journal_summarise(book->journal).needs_purge);
}

static void note_initial(void *context, struct slice key)
{
    strncat(context, key.data, 1);
}

static void assert_shows(struct journal *journal, size_t limit, const char *expected)
{
    char initials[16] = "";
    assert_int_equal(journal_each_stale(journal, limit, false, note_initial, initials),
                     strlen(expected));
    assert_string_equal(initials, expected);
}

static void a_key_is_stale_from_its_mark_to_its_delete(void **state)
{
    struct book *book = *state;
    assert_false(book->roles);
    mark_many(book->journal, "a", MANY);
    assert_true(book->roles);
    assert_int_equal(count_stale(book->journal, "a", JOURNAL_POOL(0)), MANY);
    assert_int_equal(count_stale(book->journal, "b", JOURNAL_POOL(0)), 0);

    for (unsigned i = 0; i < MANY; i++)
        journal_note_deleted(book->journal, numbered("a", i), now(book->journal), true);
    assert_int_equal(count_stale(book->journal, "a", JOURNAL_POOL(0)), 0);
    assert_false(book->roles);
    assert_int_equal(book->budget.used, 0);
}

static void a_delete_does_not_clear_a_later_mark(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    struct journal_finding finding;
    journal_mark(journal, KEY, 0);
    journal_check(journal, KEY, JOURNAL_AS_OWN, JOURNAL_POOL(0), &finding);
    journal_mark(journal, KEY, 0);
    journal_note_deleted(journal, KEY, finding.ticket, true);
    assert_int_equal(journal_check(journal, KEY, JOURNAL_AS_OWN, JOURNAL_POOL(0), &finding),
                     JOURNAL_STALE);

    journal_mark(journal, SLICE("other"), 0);
    journal_note_deleted(journal, KEY, finding.ticket, true);
    assert_int_equal(verdict(journal, KEY), JOURNAL_CLEAN);
}

static void only_a_delete_after_the_last_doubt_counts(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    journal_begin_doubt(journal, KEY, 0);
    journal_begin_doubt(journal, KEY, 0);
    journal_end_doubt(journal, KEY);
    journal_ticket early = now(journal);
    journal_note_deleted(journal, KEY, early, true);
    assert_int_equal(verdict(journal, KEY), JOURNAL_DOUBTFUL);
    assert_shows(journal, 9, "");

    journal_end_doubt(journal, KEY);
    journal_note_deleted(journal, KEY, early, true);
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
    assert_shows(journal, 9, "k");
    journal_note_deleted(journal, KEY, now(journal), true);
    assert_int_equal(verdict(journal, KEY), JOURNAL_CLEAN);
}

static void a_doubt_outlasts_an_overflow_a_flush_and_a_purge(void **state)
{
    struct book *book = *state;
    journal_begin_doubt(book->journal, KEY, 0);
    overflow(book);
    journal_mark_all(book->journal);
    journal_note_purged(book->journal, now(book->journal));
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_DOUBTFUL);
    journal_end_doubt(book->journal, KEY);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_STALE);
}

/* Other requests no longer take the key's lock, so a delete could land after a new write. */
static void a_key_is_not_deleted_once_its_purge_has_ended(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    journal_mark_all(journal);
    assert_true(journal_note_deleting(journal, KEY));
    journal_note_purged(journal, now(journal));
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
    assert_false(journal_note_deleting(journal, SLICE("other")));
}

static void stale_keys_are_shown_in_turn(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    journal_mark(journal, SLICE("a"), 0);
    journal_add_guest(journal, SLICE("guest"), 0, 0);
    journal_mark(journal, SLICE("b"), 0);
    journal_mark(journal, SLICE("c"), 0);
    assert_shows(journal, 2, "ab");
    assert_shows(journal, 2, "ca");
    assert_shows(journal, 9, "bca");
}

static enum journal_guest judge_by_listener(void *context, struct slice key, int listener)
{
    (void)key;
    ++*(unsigned *)context;
    return (enum journal_guest)listener;
}

static void a_guest_is_valid_until_it_is_judged_to_have_left(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    for (unsigned i = 0; i < MANY; i++) {
        journal_add_guest(journal, numbered("stays", i), 0, JOURNAL_GUEST_STAYS);
        journal_add_guest(journal, numbered("home", i), 0, JOURNAL_GUEST_IS_AT_HOME);
        journal_add_guest(journal, numbered("left", i), 0, JOURNAL_GUEST_HAS_LEFT);
    }
    assert_int_equal(count_stale(journal, "left", JOURNAL_POOL(0)), 0);

    unsigned judged = 0;
    journal_judge_guests(journal, judge_by_listener, &judged);
    assert_int_equal(judged, 3 * MANY);
    assert_int_equal(count_stale(journal, "left", JOURNAL_POOL(0)), MANY);
    assert_int_equal(journal_summarise(journal).stale, MANY);
    assert_int_equal(journal_summarise(journal).guests, MANY);
}

static void a_guests_write_clears_no_suspicion(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    journal_mark(journal, KEY, 0);
    journal_add_guest(journal, KEY, 0, 0);
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
    journal_mark_all(journal);
    journal_add_guest(journal, KEY, 0, 0);
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
}

static enum journal_verdict guest_verdict(struct journal *journal, struct slice key)
{
    return journal_check(journal, key, JOURNAL_AS_GUEST, JOURNAL_POOL(0), NULL);
}

static void folded_guests_are_stale_once_they_have_left_and_only_as_guests(void **state)
{
    struct book *book = *state;
    book->budget.limit = TIGHT;
    journal_add_guest(book->journal, KEY, 0, 0);
    for (unsigned i = 0; i < MANY; i++)
        journal_add_guest(book->journal, numbered("guest", i), 0, 0);
    assert_in_range(book->budget.used, 0, TIGHT + 512);
    assert_int_equal(book->roles, 0);

    journal_evict_folded_guests(book->journal);
    assert_int_equal(book->roles, JOURNAL_AS_GUEST);
    assert_int_equal(guest_verdict(book->journal, KEY), JOURNAL_STALE);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_CLEAN);

    journal_forget_owners(book->journal);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_STALE);
}

static void a_folded_guest_that_was_found_to_be_new_is_stale_once_it_has_left(void **state)
{
    struct book *book = *state;
    journal_mark_older(book->journal, 7);
    journal_note_deleted(book->journal, KEY, now(book->journal), true);
    book->budget.limit = TIGHT;
    journal_add_guest(book->journal, KEY, 0, 0);
    for (unsigned i = 0; i < MANY; i++)
        journal_add_guest(book->journal, numbered("guest", i), 0, 0);
    book->budget.limit = ROOMY;
    journal_note_deleted(book->journal, KEY, now(book->journal), true);
    assert_int_equal(guest_verdict(book->journal, KEY), JOURNAL_CLEAN);

    journal_evict_folded_guests(book->journal);
    assert_int_equal(guest_verdict(book->journal, KEY), JOURNAL_STALE);
}

static void a_cutoff_holds_until_the_next_fold(void **state)
{
    struct book *book = *state;
    struct journal_finding finding;
    journal_mark(book->journal, SLICE("exact"), 0);
    journal_mark_older(book->journal, 7);
    assert_int_equal(verdict(book->journal, SLICE("exact")), JOURNAL_STALE);
    assert_int_equal(journal_check(book->journal, KEY, JOURNAL_AS_OWN, JOURNAL_POOL(0), &finding),
                     JOURNAL_STALE_IF_OLD);
    assert_int_equal(finding.cutoff, 7);

    overflow(book);
    journal_set_cutoff(book->journal, finding.ticket, 8);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_STALE);
    journal_set_cutoff(book->journal, now(book->journal), 9);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_STALE_IF_OLD);
}

static void a_full_journal_keeps_to_its_budget_and_forgets_no_key(void **state)
{
    struct book *book = *state;
    overflow(book);
    assert_in_range(book->budget.used, 0, TIGHT + 512);
    assert_int_equal(count_stale(book->journal, "filler", JOURNAL_POOL(0)), MANY);
    assert_in_range(count_stale(book->journal, "innocent", JOURNAL_POOL(0)), 0, 2);
}

static void a_bitmap_spares_other_pools_until_the_pools_change(void **state)
{
    struct book *book = *state;
    overflow(book);
    size_t exact = journal_summarise(book->journal).stale;
    assert_int_equal(count_stale(book->journal, "filler", JOURNAL_POOL(1)), exact);

    journal_ticket before = now(book->journal);
    journal_forget_pools(book->journal);
    journal_note_purged(book->journal, before);
    assert_int_equal(count_stale(book->journal, "filler", JOURNAL_POOL(1)), MANY);
}

static void a_small_journal_leaves_the_folding_to_a_large_one(void **state)
{
    struct book *book = *state;
    _Atomic unsigned roles = 0;
    struct journal *small = journal_new(&book->budget, &roles);
    mark_many(book->journal, "large", MANY);
    book->budget.limit = book->budget.used / 2;
    mark_many(small, "small", 10);
    assert_false(journal_summarise(small).needs_purge);
    journal_mark(book->journal, KEY, 0);
    assert_true(journal_summarise(book->journal).needs_purge);
    journal_free(small);
}

static void a_key_in_use_is_told_from_the_bitmap_once_it_is_deleted(void **state)
{
    struct journal *journal = ((struct book *)*state)->journal;
    journal_ticket early = now(journal);
    journal_mark_all(journal);
    journal_note_deleted(journal, KEY, early, true);
    journal_note_deleted(journal, KEY, now(journal), false);
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
    journal_note_deleted(journal, KEY, now(journal), true);
    assert_int_equal(verdict(journal, KEY), JOURNAL_CLEAN);
    journal_mark_all(journal);
    assert_int_equal(verdict(journal, KEY), JOURNAL_STALE);
}

static void a_purge_clears_only_what_came_before_its_listing(void **state)
{
    struct book *book = *state;
    journal_mark_all(book->journal);
    journal_ticket early = now(book->journal);
    journal_mark_all(book->journal);
    journal_note_purged(book->journal, early);
    assert_int_equal(count_stale(book->journal, "any", JOURNAL_POOL(63)), MANY);

    journal_ticket ticket = now(book->journal);
    journal_mark(book->journal, KEY, 0);
    journal_note_purged(book->journal, ticket);
    assert_int_equal(count_stale(book->journal, "any", JOURNAL_EVERY_POOL), 0);
    assert_int_equal(verdict(book->journal, KEY), JOURNAL_STALE);
    journal_note_deleted(book->journal, KEY, now(book->journal), true);
    assert_false(book->roles);
}

static void *mark_others(void *journal)
{
    mark_many(journal, "other", MANY);
    return NULL;
}

static void no_mark_is_lost_between_threads(void **state)
{
    struct book *book = *state;
    pthread_t thread;
    book->budget.limit = TIGHT;
    assert_int_equal(pthread_create(&thread, NULL, mark_others, book->journal), 0);
    mark_many(book->journal, "own", MANY);
    pthread_join(thread, NULL);
    assert_int_equal(count_stale(book->journal, "own", JOURNAL_POOL(0)), MANY);
    assert_int_equal(count_stale(book->journal, "other", JOURNAL_POOL(0)), MANY);
}

#define WITH_BOOK(test) cmocka_unit_test_setup_teardown(test, open_book, close_book)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_BOOK(a_key_is_stale_from_its_mark_to_its_delete),
        WITH_BOOK(a_delete_does_not_clear_a_later_mark),
        WITH_BOOK(only_a_delete_after_the_last_doubt_counts),
        WITH_BOOK(a_doubt_outlasts_an_overflow_a_flush_and_a_purge),
        WITH_BOOK(a_key_is_not_deleted_once_its_purge_has_ended),
        WITH_BOOK(stale_keys_are_shown_in_turn),
        WITH_BOOK(a_guest_is_valid_until_it_is_judged_to_have_left),
        WITH_BOOK(a_guests_write_clears_no_suspicion),
        WITH_BOOK(a_full_journal_keeps_to_its_budget_and_forgets_no_key),
        WITH_BOOK(a_bitmap_spares_other_pools_until_the_pools_change),
        WITH_BOOK(folded_guests_are_stale_once_they_have_left_and_only_as_guests),
        WITH_BOOK(a_folded_guest_that_was_found_to_be_new_is_stale_once_it_has_left),
        WITH_BOOK(a_cutoff_holds_until_the_next_fold),
        WITH_BOOK(a_small_journal_leaves_the_folding_to_a_large_one),
        WITH_BOOK(a_key_in_use_is_told_from_the_bitmap_once_it_is_deleted),
        WITH_BOOK(a_purge_clears_only_what_came_before_its_listing),
        WITH_BOOK(no_mark_is_lost_between_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
