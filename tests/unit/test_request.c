/* What a client sends, and what a server is sent for it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "protocol/request_parse.h"
#include "protocol/request_write.h"

#define BAD "CLIENT_ERROR bad command line format\r\n"
#define K50 "kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk"
#define K250 K50 K50 K50 K50 K50

static const struct request_limits limits = {.value = 100, .line = 20000};

/* `result` is the line for the server, or the refusal. `input` is exactly one request. */
struct example {
    struct slice input;
    const char *result;
};

static const struct example accepted[] = {
    {SLICE_INIT("get a\r\n"), "get a"},
    {SLICE_INIT("  gats  +007  a \n"), "gats 7 a"},
    {SLICE_INIT("set " K250 " 4294967295 -2147483648 2 noreply \r\n\r\n\r\n"),
     "set " K250 " 4294967295 -2147483648 2"},
    {SLICE_INIT("add k 00 +1 0 junk\r\n\r\n"), "add k 0 1 0"},
    {SLICE_INIT("cas k 1 2 3 18446744073709551615\r\nabc\r\n"), "cas k 1 2 3 18446744073709551615"},
    {SLICE_INIT("incr k 5 noreply\r\n"), "incr k 5"},
    {SLICE_INIT("touch k\t\r -1\r\n"), "touch k\t\r -1"},
    {SLICE_INIT("delete k 0 noreply\r\n"), "delete k"},
    {SLICE_INIT("delete noreply\r\n"), "delete noreply 0"},
    {SLICE_INIT("flush_all 10 noreply\r\n"), "flush_all 10"},
    {SLICE_INIT("mg q vxyz q T+05 Pa/b Oid\r\n"), "mg q v T5 Oid"},
    {SLICE_INIT("mg Zm9v-Mx==AAAA k b\r\n"), "mg Zm9vMw== b k"},
    {SLICE_INIT("ms k 1 MA E7 I F01\r\nx\r\n"), "ms k 1 MA E7 I F1"},
    {SLICE_INIT("me Zm9v b x\r\n"), "me Zm9v b"},
};

static const struct example refused[] = {
    {SLICE_INIT("\n"), "ERROR\r\n"},
    {SLICE_INIT("GET a\r\n"), "ERROR\r\n"},
    {SLICE_INIT("shutdown\r\n"), "ERROR\r\n"},
    {SLICE_INIT("get \r\n"), "ERROR\r\n"},
    {SLICE_INIT("gat 10\r\n"), "END\r\n"},
    {SLICE_INIT("get a " K250 "k b\r\n"), BAD},
    {SLICE_INIT("get a\0b\r\n"), BAD},
    {SLICE_INIT("set " K250 "k 0 0 8\r\ndelete k\r\n"), BAD},
    {SLICE_INIT("set k 4294967296 0 8\r\ndelete k\r\n"), BAD},
    {SLICE_INIT("cas k 0 0 8\r\ndelete k\r\n"), "ERROR\r\n"},
    {SLICE_INIT("set k 0 0 8 a b c d e\r\ndelete k\r\n"), "ERROR\r\n"},
    {SLICE_INIT("set k 0 0 -1\r\n"), BAD},
    {SLICE_INIT("set k 0 0 1\r\nxyz"), "CLIENT_ERROR bad data chunk\r\n"},
    {SLICE_INIT("touch k 2147483648\r\n"), "CLIENT_ERROR invalid exptime argument\r\n"},
    {SLICE_INIT("incr k 18446744073709551616\r\n"),
     "CLIENT_ERROR invalid numeric delta argument\r\n"},
    {SLICE_INIT("ms k 1 !\r\nx\r\n"), "CLIENT_ERROR invalid flag\r\n"},
    {SLICE_INIT("mg k q q\r\n"), "CLIENT_ERROR duplicate flag\r\n"},
    {SLICE_INIT("mg Zm9 b\r\n"), "CLIENT_ERROR error decoding key\r\n"},
    {SLICE_INIT("me Zm9 b\r\n"), "CLIENT_ERROR bad command line format\r\n"},
    {SLICE_INIT("mg Z=== b\r\n"), "CLIENT_ERROR error decoding key\r\n"},
    {SLICE_INIT("md k Tx\r\n"), "CLIENT_ERROR invalid or duplicate flag\r\n"},
    {SLICE_INIT("mg k O" K50 "\r\n"), "CLIENT_ERROR opaque token too long\r\n"},
    {SLICE_INIT("ms k 1 a c d e f g h i j k l m n o p r s\r\nx\r\n"),
     "CLIENT_ERROR options flags too long\r\n"},
};

/* Parses a copy of exactly `size` bytes, so that AddressSanitizer sees a read past them. */
static struct parse parse_front(struct slice input, size_t size, size_t searched, char *line)
{
    char *copy = must_calloc(size, 1);
    memcpy(copy, input.data, size);
    struct request request;
    struct parse parse = request_parse(&request, (struct slice){copy, size}, searched, &limits);
    if (parse.status == PARSE_READY)
        *request_write_line(line, &request, 0, 0) = '\0';
    free(copy);
    return parse;
}

static void check_every_split(const struct example *example, enum parse_status expected)
{
    struct slice input = example->input;
    for (size_t split = 1; split <= input.size; split++) {
        char line[REQUEST_WRITE_MAX + 1];
        struct parse parse = parse_front(input, split, 0, line);
        if (parse.status == PARSE_INCOMPLETE) {
            assert_true(parse.size == 0 || parse.size == input.size);
            parse = parse_front(input, input.size, parse.size == 0 ? split : 0, line);
        } else if (expected == PARSE_READY) {
            assert_int_equal(split, input.size);
        }
        assert_int_equal(parse.status, expected);
        assert_string_equal(expected == PARSE_READY ? line : parse.error, example->result);
        assert_int_equal(parse.size, input.size);
    }
}

static void a_valid_request_is_printed_afresh_however_it_is_split(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(accepted); i++)
        check_every_split(&accepted[i], PARSE_READY);
}

static void a_malformed_request_is_refused_with_its_value_however_it_is_split(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        check_every_split(&refused[i], PARSE_REFUSED);
}

static void a_value_past_the_limit_is_refused_before_it_arrives(void **state)
{
    (void)state;
    struct request request;
    struct parse parse = request_parse(&request, SLICE("set k 0 0 101\r\n"), 0, &limits);
    assert_int_equal(parse.status, PARSE_TOO_LARGE);
    assert_int_equal(parse.size, 15 + 101 + 2);
    parse = request_parse(&request, SLICE("set k 0 0 100\r\n"), 0, &limits);
    assert_int_equal(parse.status, PARSE_INCOMPLETE);
}

static enum parse_status status_of_padded(struct slice start, size_t size)
{
    char *line = must_calloc(size, 1);
    memset(line, ' ', size);
    put_slice(line, start);
    struct request request;
    struct parse parse = request_parse(&request, (struct slice){line, size}, 0, &limits);
    free(line);
    return parse.status;
}

static void only_a_get_may_have_a_long_line(void **state)
{
    (void)state;
    assert_int_equal(status_of_padded(SLICE("set"), REQUEST_LINE_MAX), PARSE_INCOMPLETE);
    assert_int_equal(status_of_padded(SLICE("set"), REQUEST_LINE_MAX + 1), PARSE_FATAL);
    assert_int_equal(status_of_padded(SLICE("gat"), limits.line), PARSE_INCOMPLETE);
    assert_int_equal(status_of_padded(SLICE("gat"), limits.line + 1), PARSE_FATAL);
}

static void a_made_up_miss_echoes_the_opaque_and_the_key(void **state)
{
    (void)state;
    struct request request;
    char line[REQUEST_WRITE_MAX + 1];
    request_parse(&request, SLICE("mg Zm9v v k b O12 t\r\n"), 0, &limits);
    *request_write_miss(line, &request) = '\0';
    assert_string_equal(line, "EN kZm9v b O12\r\n");
}

static void every_verb_has_its_row(void **state)
{
    (void)state;
    for (enum verb_id id = 0; id < VERB_COUNT; id++) {
        if (verbs[id].name.size == 0)
            fail_msg("verb %d has no row in verb.c", id);
        assert_ptr_equal(verb_find(verbs[id].name), &verbs[id]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_verb_has_its_row),
        cmocka_unit_test(a_valid_request_is_printed_afresh_however_it_is_split),
        cmocka_unit_test(a_malformed_request_is_refused_with_its_value_however_it_is_split),
        cmocka_unit_test(a_value_past_the_limit_is_refused_before_it_arrives),
        cmocka_unit_test(only_a_get_may_have_a_long_line),
        cmocka_unit_test(a_made_up_miss_echoes_the_opaque_and_the_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
