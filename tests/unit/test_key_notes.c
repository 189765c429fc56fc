/* The keys that have just moved. A false match would make a key miss. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "copies/key_notes.h"

#define NOW (1000 * SECOND)

static const struct snapshot snapshot;

static struct destination moving(int from, int to)
{
    return (struct destination){.home = to, .other_count = 1, .others = {{from, true}}};
}

static void a_key_is_remembered_for_a_second(void **state)
{
    (void)state;
    struct key_notes *notes = key_notes_new();
    struct destination destination = moving(0, 1);
    assert_false(key_notes_has(notes, &snapshot, &destination, SLICE("k"), NOTE_MOVED, NOW));
    key_notes_add(notes, &snapshot, &destination, SLICE("k"), NOTE_MOVED, NOW);
    assert_true(key_notes_has(notes, &snapshot, &destination, SLICE("k"), NOTE_MOVED, NOW - 1));
    assert_true(key_notes_has(notes, &snapshot, &destination, SLICE("k"), NOTE_MOVED,
                              NOW + SECOND * 9 / 10));
    assert_false(
        key_notes_has(notes, &snapshot, &destination, SLICE("k"), NOTE_MOVED, NOW + SECOND));
    assert_false(key_notes_has(notes, &snapshot, &destination, SLICE("k"), NOTE_AT_HOME, NOW));
    assert_false(key_notes_has(notes, &(struct snapshot){.number = 1}, &destination, SLICE("k"),
                               NOTE_MOVED, NOW));
    free(notes);
}

static void no_short_key_stands_for_another_with_another_destination(void **state)
{
    (void)state;
    struct key_notes *notes = key_notes_new();
    for (int from = 0; from < 16; from++) {
        struct destination destination = moving(from, 16);
        for (int number = 0; number < 1000; number++) {
            char key[16];
            (void)snprintf(key, sizeof key, "%d", number);
            assert_false(
                key_notes_has(notes, &snapshot, &destination, slice_of(key), NOTE_MOVED, NOW));
            key_notes_add(notes, &snapshot, &destination, slice_of(key), NOTE_MOVED, NOW);
        }
    }
    free(notes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_is_remembered_for_a_second),
        cmocka_unit_test(no_short_key_stands_for_another_with_another_destination),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
