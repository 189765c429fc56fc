/* Reading a server's replies, and matching them to calls. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "backend/call.h"
#include "base/alloc.h"
#include "base/heap.h"
#include "base/list.h"
#include "protocol/reply.h"
#include "protocol/verb.h"

static const struct example {
    const char *input;
    enum reply_kind kind;
    const char *binary_key;
} examples[] = {
    {"VALUE k 4294967295 5\r\nEND\r\n\r\n", REPLY_VALUE, ""},
    {"VALUE k\r 0 0 18446744073709551615\r\n\r\n", REPLY_VALUE, ""},
    {"END\r\n", REPLY_END, ""},
    {"VA 2 f1 Ox\r\n\r\n\r\n", REPLY_VA, ""},
    {"HD\r\n", REPLY_HD, ""},
    {"18446744073709551615\r\n", REPLY_NUMBER, ""},
    {"CLIENT_ERROR cannot increment\r\n", REPLY_CLIENT_ERROR, ""},
    {"HD kYQ0KRU4= b\r\n", REPLY_HD, "a\r\nEN"},
    {"VA 1 ka\r\nEN W\r\nx\r\n", REPLY_VA, "a\r\nEN"},
    {"ME a\r\nEN exp=-1\r\n", REPLY_ME, "a\r\nEN"},
    {"EN\r\n", REPLY_EN, "a\r\nEN"},
};

static const char *const malformed[] = {
    "\n",
    "\r\n",
    "END\n",
    " END\r\n",
    "STORED x\r\n",
    "HTTP/1.1 400 Bad Request\r\n",
    "ERROR Too many open connections\r\n",
    "12 apples\r\n",
    "VALUE k 0\r\n",
    "VALUE k 0 -1\r\n",
    "VALUE k 0 1 2 3\r\nx\r\n",
    "VALUE k 0 1\r\nxy\r\n",
    "VA 99999999999\r\n",
};

static void a_reply_is_ready_at_its_last_byte_and_no_sooner(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct slice input = slice_of(examples[i].input);
        for (size_t size = 1; size <= input.size; size++) {
            char *copy = must(strndup(input.data, size));
            struct reply reply = {0};
            enum reply_status status =
                reply_parse(&reply, (struct slice){copy, size}, slice_of(examples[i].binary_key));
            assert_int_not_equal(status, REPLY_MALFORMED);
            assert_int_equal(status == REPLY_READY, size == input.size);
            if (status != REPLY_NEEDS_LINE) {
                assert_int_equal(reply.kind, examples[i].kind);
                assert_int_equal(reply.bytes.size, input.size);
            }
            free(copy);
        }
    }
}

static void what_memcached_never_sends_is_malformed(void **state)
{
    (void)state;
    struct reply reply;
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_int_equal(reply_parse(&reply, slice_of(malformed[i]), SLICE("")), REPLY_MALFORMED);
    static const char endless[4096];
    assert_int_equal(reply_parse(&reply, (struct slice){endless, sizeof endless}, SLICE("")),
                     REPLY_MALFORMED);
}

/* A call that notes how it ended: `.` not yet, `h` hit, `m` missed, `f` failed. */
struct noted_call {
    struct call call;
    char *note;
};

struct exchange {
    struct call_queue queue;
    struct noted_call calls[8];
    char notes[9];
    size_t count;
};

static void note(struct call *call, const struct reply *reply)
{
    const char *letter = !reply ? "f" : call->verb->hits & REPLY_BIT(reply->kind) ? "h" : "m";
    *CONTAINER_OF(call, struct noted_call, call)->note = *letter;
}

/* Each call's offset and deadline are its number, from 1. */
static void add(struct exchange *exchange, enum verb_id verb, const char *key, bool ends_line)
{
    size_t index = exchange->count++;
    exchange->notes[index] = '.';
    exchange->calls[index] = (struct noted_call){
        {.finish = note,
         .key = slice_of(key),
         .verb = &verbs[verb],
         .ends_line = ends_line,
         .offset = index + 1,
         .deadline = (int64_t)index + 1},
        &exchange->notes[index],
    };
    call_queue_add(&exchange->queue, &exchange->calls[index].call);
}

static bool answer_with_sent(struct exchange *exchange, const char *text, uint64_t sent)
{
    struct reply reply;
    assert_int_equal(reply_parse(&reply, slice_of(text), SLICE("")), REPLY_READY);
    return call_queue_answer(&exchange->queue, &reply, sent, true);
}

static bool answer(struct exchange *exchange, const char *text)
{
    return answer_with_sent(exchange, text, UINT64_MAX);
}

static void the_keys_that_a_server_passes_over_are_misses(void **state)
{
    (void)state;
    struct exchange exchange = {0};
    add(&exchange, VERB_GET, "a", false);
    add(&exchange, VERB_GET, "b", false);
    add(&exchange, VERB_GET, "c", true);
    add(&exchange, VERB_GET, "d", true);
    add(&exchange, VERB_SET, "e", true);

    assert_false(answer(&exchange, "VALUE d 0 0\r\n\r\n"));
    assert_string_equal(exchange.notes, ".....");
    assert_true(answer(&exchange, "VALUE b 0 0\r\n\r\n"));
    assert_true(answer(&exchange, "END\r\n"));
    assert_true(answer(&exchange, "VALUE d 0 0\r\n\r\n"));
    assert_false(answer(&exchange, "STORED\r\n"));
    assert_string_equal(exchange.notes, "mhmh.");
}

static void a_reply_must_fit_a_request_that_has_left(void **state)
{
    (void)state;
    struct exchange exchange = {0};
    assert_false(answer(&exchange, "STORED\r\n"));
    add(&exchange, VERB_SET, "a", true);
    assert_false(answer_with_sent(&exchange, "STORED\r\n", 1));
    assert_false(answer(&exchange, "DELETED\r\n"));
    assert_false(answer(&exchange, "ERROR\r\n"));
    assert_true(answer(&exchange, "STORED\r\n"));
    assert_string_equal(exchange.notes, "h");
}

static void expect_end(struct server *server, const struct call *call, enum call_end end)
{
    (void)server, (void)call;
    check_expected(end);
}

static void a_late_reply_goes_to_nobody(void **state)
{
    (void)state;
    struct heap heap = {0};
    struct exchange exchange = {0};
    add(&exchange, VERB_GET, "a", false);
    add(&exchange, VERB_GET, "a", true);

    exchange.queue.report = expect_end;
    expect_value(expect_end, end, CALL_MAY_RUN);
    expect_value(expect_end, end, CALL_IS_OVER);
    assert_int_equal(call_queue_expire(&exchange.queue, &heap, 1), 2);
    assert_true(call_queue_is_overdue(&exchange.queue));
    assert_false(call_queue_owes_before(&exchange.queue, 2));
    assert_true(answer(&exchange, "VALUE a 0 0\r\n\r\n"));
    assert_string_equal(exchange.notes, "f.");
    assert_true(answer(&exchange, "VALUE a 0 0\r\n\r\n"));
    assert_string_equal(exchange.notes, "fh");
    assert_int_equal(heap.used, 0);
    heap_trim(&heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_is_ready_at_its_last_byte_and_no_sooner),
        cmocka_unit_test(what_memcached_never_sends_is_malformed),
        cmocka_unit_test(the_keys_that_a_server_passes_over_are_misses),
        cmocka_unit_test(a_reply_must_fit_a_request_that_has_left),
        cmocka_unit_test(a_late_reply_goes_to_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
