/* The matching of replies to calls, in states that a test cannot bring a socket to. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "backend/call.h"
#include "protocol/reply.h"
#include "protocol/verb.h"

static void finish(struct call *call, const struct reply *reply)
{
    (void)call, (void)reply;
}

static void a_line_that_was_cut_has_an_end(void **state)
{
    (void)state;
    struct call_queue queue = {0};
    struct call a = {.finish = finish, .key = SLICE("a"), .verb = &verbs[VERB_GET]};
    struct call b = a;
    b.key = SLICE("b");
    b.offset = strlen("get a");
    b.ends_line = true;
    call_queue_add(&queue, &a);
    call_queue_add(&queue, &b);

    call_queue_cut(&queue, strlen("get a "), strlen("get a b\r\n"));

    struct reply hit = {.kind = REPLY_VALUE, .key = b.key};
    assert_false(call_queue_answer(&queue, &hit, strlen("get a "), true));
    assert_int_equal(queue.count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_line_that_was_cut_has_an_end)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
