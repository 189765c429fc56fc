/* CAS numbers on their way to a server and back, and what a server's stats say of it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "protocol/cas.h"
#include "protocol/reply.h"
#include "protocol/request_parse.h"
#include "protocol/request_write.h"

#define OFFSET 1000

static struct reply reply_of(const char *text)
{
    struct reply reply;
    assert_int_equal(reply_parse(&reply, slice_of(text), SLICE("")), REPLY_READY);
    reply.cas_offset = OFFSET;
    return reply;
}

static void a_token_loses_its_offset_on_the_way_to_a_server(void **state)
{
    (void)state;
    static const char *const examples[][2] = {
        {"cas k 1007 1007 1 1007\r\nx\r\n", "cas k 1007 1007 1 7"},
        {"cas k 0 0 1 0\r\nx\r\n", "cas k 0 0 1 0"},
        {"cas k 0 0 1 999\r\nx\r\n", "cas k 0 0 1 18446744073709551615"},
        {"ms k 1 C1007 F1007 E1009 c\r\nx\r\n", "ms k 1 C7 F1007 E9 c"},
        {"ms k 1 C0 E0\r\nx\r\n", "ms k 1 C0 E0"},
        {"md k C1007\r\n", "md k C7"},
        {"ma k C1007 D1007\r\n", "ma k C7 D1007"},
        {"mg k N1007 E1009\r\n", "mg k N1007 E9"},
        {"mg k Ejunk\r\n", "mg k Ejunk"},
        {"incr k 1007\r\n", "incr k 1007"},
    };
    const struct request_limits limits = {.value = 100, .line = 20000};
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct request request;
        char line[REQUEST_WRITE_MAX + 1];
        assert_int_equal(request_parse(&request, slice_of(examples[i][0]), 0, &limits).status,
                         PARSE_READY);
        *request_write_line(line, &request, 0, OFFSET) = '\0';
        assert_string_equal(line, examples[i][1]);
    }
}

static void a_number_gains_the_offset_in_any_reply_and_nothing_else_does(void **state)
{
    (void)state;
    static const struct {
        const char *reply;
        uint64_t token;
    } examples[] = {
        {"VALUE c5 3 1 7\r\nx\r\n", 1007},
        {"VALUE c5 3 4\r\n1 c7\r\n", 0},
        {"VALUE k 3 1 0\r\nx\r\n", 0},
        {"VA 1 kc5 Oc6 c7 f1\r\nx\r\n", 1007},
        {"VA 3 f1\r\n c7\r\n", 0},
        {"HD c7\r\n", 1007},
        {"EX c7\r\n", 1007},
        {"NS c0\r\n", 0},
        {"ME cas=5 exp=-1 la=2 cas=7 fetch=no cls=1\r\n", 1007},
        {"CLIENT_ERROR c7\r\n", 0},
        {"STORED\r\n", 0},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct reply reply = reply_of(examples[i].reply);
        assert_int_equal(reply_cas(&reply), examples[i].token);
    }
}

static void a_token_that_a_client_chose_comes_back_unchanged(void **state)
{
    (void)state;
    static const uint64_t tokens[] = {0, 1, OFFSET - 1, OFFSET + 1, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        assert_int_equal(cas_for_client(cas_for_server(tokens[i], OFFSET), OFFSET), tokens[i]);
}

static void a_stat_is_found_by_its_whole_name(void **state)
{
    (void)state;
    struct reply reply =
        reply_of("STAT uptime 5\r\nSTAT time_x 6\r\nSTAT version 1.6\r\nSTAT time 7\r\nEND\r\n");
    uint64_t value = 0;
    assert_true(reply_stat(&reply, "time", &value));
    assert_false(reply_stat(&reply, "version", &value));
    assert_false(reply_stat(&reply, "pid", &value));
    assert_int_equal(value, 7);
}

static uint64_t identity_of(const char *text)
{
    struct reply reply = reply_of(text);
    return reply_identity(&reply);
}

#define STATS(pid, uptime, time)                                                                   \
    "STAT pid " #pid "\r\nSTAT uptime " #uptime "\r\nSTAT time " #time "\r\nEND\r\n"

static void a_process_is_known_by_its_id_and_its_start(void **state)
{
    (void)state;
    uint64_t first = identity_of(STATS(1, 10, 5000));
    assert_int_not_equal(first, 0);
    assert_int_equal(identity_of(STATS(1, 70, 5060)), first);
    assert_int_not_equal(identity_of(STATS(1, 10, 5060)), first);
    assert_int_not_equal(identity_of(STATS(2, 10, 5000)), first);
    assert_int_equal(identity_of("STAT pid 1\r\nSTAT time 5000\r\nEND\r\n"), 0);
    assert_int_equal(identity_of("END\r\n"), 0);
    assert_int_equal(identity_of("ERROR\r\n"), 0);
}

static void stats_are_ready_at_their_end_and_no_sooner(void **state)
{
    (void)state;
    const struct slice stats = SLICE(STATS(1, 10, 5000));
    struct reply reply;
    for (size_t size = 1; size < stats.size; size++)
        assert_int_equal(reply_parse(&reply, (struct slice){stats.data, size}, SLICE("")),
                         REPLY_NEEDS_LINE);
    assert_int_equal(reply_of(STATS(1, 10, 5000) "END\r\n").bytes.size, stats.size);

    static char endless[1 << 19] = "STAT a 1\r\n";
    assert_int_equal(reply_parse(&reply, (struct slice){endless, sizeof endless}, SLICE("")),
                     REPLY_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_loses_its_offset_on_the_way_to_a_server),
        cmocka_unit_test(a_number_gains_the_offset_in_any_reply_and_nothing_else_does),
        cmocka_unit_test(a_token_that_a_client_chose_comes_back_unchanged),
        cmocka_unit_test(a_stat_is_found_by_its_whole_name),
        cmocka_unit_test(a_process_is_known_by_its_id_and_its_start),
        cmocka_unit_test(stats_are_ready_at_their_end_and_no_sooner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
