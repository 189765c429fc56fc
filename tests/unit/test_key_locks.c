/* Who gets a key's lock, and when. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <event2/event.h>

#include "copies/key_locks.h"
#include "net/loop.h"
#include "net/mailbox.h"

/* A claim is known by a letter of the alphabet. */
struct desk {
    struct loop loop;
    struct mailbox *mailbox;
    struct key_locks *locks;
    struct claimant {
        struct claim claim;
        struct desk *desk;
    } claimants[8];
    char granted[9];
};

static void on_granted(struct claim *claim)
{
    struct claimant *claimant = CONTAINER_OF(claim, struct claimant, claim);
    struct desk *desk = claimant->desk;
    desk->granted[strlen(desk->granted)] = (char)('a' + (claimant - desk->claimants));
}

static int open_desk(void **state)
{
    struct desk *desk = test_calloc(1, sizeof *desk);
    assert_true(loop_init(&desk->loop));
    desk->mailbox = mailbox_new(&desk->loop, NULL);
    desk->locks = key_locks_new();
    for (size_t i = 0; i < COUNT_OF(desk->claimants); i++)
        desk->claimants[i] =
            (struct claimant){{.mailbox = desk->mailbox, .on_granted = on_granted}, desk};
    *state = desk;
    return 0;
}

static int close_desk(void **state)
{
    struct desk *desk = *state;
    key_locks_free(desk->locks);
    mailbox_free(desk->mailbox);
    loop_fini(&desk->loop);
    test_free(desk);
    return 0;
}

/* A `key` of NULL means all. */
static bool claim(struct desk *desk, char who, const char *key)
{
    struct claim *claim = &desk->claimants[who - 'a'].claim;
    return key ? key_locks_claim(desk->locks, claim, slice_of(key))
               : key_locks_claim_all(desk->locks, claim);
}

/* Returns those who are then told that they have their locks. */
static const char *release(struct desk *desk, char who)
{
    memset(desk->granted, 0, sizeof desk->granted);
    key_locks_release(desk->locks, &desk->claimants[who - 'a'].claim);
    assert_string_equal(desk->granted, "");
    event_base_loop(desk->loop.base, EVLOOP_NONBLOCK);
    return desk->granted;
}

static void one_keys_claims_are_granted_in_order(void **state)
{
    assert_true(claim(*state, 'a', "key"));
    assert_false(claim(*state, 'b', "key"));
    assert_true(claim(*state, 'c', "other"));
    assert_false(claim(*state, 'd', "key"));
    assert_string_equal(release(*state, 'c'), "");
    assert_string_equal(release(*state, 'a'), "b");
    assert_false(claim(*state, 'a', "key"));
    assert_string_equal(release(*state, 'b'), "d");
    assert_string_equal(release(*state, 'd'), "a");
    assert_string_equal(release(*state, 'a'), "");
    assert_true(claim(*state, 'b', "key"));
}

static void different_keys_never_wait_for_each_other(void **state)
{
    static struct claim claims[20000];
    struct desk *desk = *state;
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        assert_true(key_locks_claim(desk->locks, &claims[i], (struct slice){(char *)&i, sizeof i}));
    assert_false(claim(desk, 'a', NULL));
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        key_locks_release(desk->locks, &claims[i]);
    event_base_loop(desk->loop.base, EVLOOP_NONBLOCK);
    assert_string_equal(desk->granted, "a");
}

static void a_claim_for_all_waits_for_earlier_claims_and_holds_up_later_ones(void **state)
{
    assert_true(claim(*state, 'a', "key"));
    assert_false(claim(*state, 'b', "key"));
    assert_false(claim(*state, 'c', NULL));
    assert_false(claim(*state, 'd', "free"));
    assert_false(claim(*state, 'e', "free"));
    assert_false(claim(*state, 'f', "key"));
    assert_false(claim(*state, 'g', NULL));
    assert_string_equal(release(*state, 'a'), "b");
    assert_string_equal(release(*state, 'b'), "c");
    assert_string_equal(release(*state, 'c'), "df");
    assert_string_equal(release(*state, 'd'), "e");
    assert_string_equal(release(*state, 'f'), "");
    assert_string_equal(release(*state, 'e'), "g");
}

static void claims_for_all_take_turns(void **state)
{
    assert_true(claim(*state, 'a', NULL));
    assert_false(claim(*state, 'b', NULL));
    assert_string_equal(release(*state, 'a'), "b");
    assert_false(claim(*state, 'c', "key"));
    assert_string_equal(release(*state, 'b'), "c");
}

static void nobody_is_told_anything_after_closing(void **state)
{
    assert_true(claim(*state, 'a', "key"));
    assert_false(claim(*state, 'b', "key"));
    key_locks_close(((struct desk *)*state)->locks);
    assert_string_equal(release(*state, 'a'), "");
}

#define AT_DESK(test) cmocka_unit_test_setup_teardown(test, open_desk, close_desk)

int main(void)
{
    const struct CMUnitTest tests[] = {
        AT_DESK(one_keys_claims_are_granted_in_order),
        AT_DESK(different_keys_never_wait_for_each_other),
        AT_DESK(a_claim_for_all_waits_for_earlier_claims_and_holds_up_later_ones),
        AT_DESK(claims_for_all_take_turns),
        AT_DESK(nobody_is_told_anything_after_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
