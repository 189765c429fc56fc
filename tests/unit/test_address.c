#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/slice.h"

static struct socket_address socket_of(const char *text)
{
    struct address address;
    assert_null(address_init(&address, text, NULL));
    struct socket_address socket = address.socket;
    address_fini(&address);
    return socket;
}

static void each_form_gives_its_host_port_and_socket(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum address_kind kind;
        unsigned port;
        const char *host;
        const char *socket;
    } forms[] = {
        {"127.0.0.1", ADDRESS_IP, 11211, "127.0.0.1", "127.0.0.1:11211"},
        {"127.0.0.1:65535", ADDRESS_IP, 65535, "127.0.0.1", "127.0.0.1:65535"},
        {"[::1]", ADDRESS_IP, 11211, "::1", "[::1]:11211"},
        {"[2001:DB8:0::1]:1", ADDRESS_IP, 1, "2001:DB8:0::1", "[2001:db8::1]:1"},
        {"[fe80::1%lo]:2", ADDRESS_IP, 2, "fe80::1%lo", "[fe80::1%lo]:2"},
        {"Cache_1", ADDRESS_NAME, 11211, "Cache_1", ""},
        {"1.cache.example.:3", ADDRESS_NAME, 3, "1.cache.example.", ""},
        {"/run//./a b/c", ADDRESS_UNIX, 0, "/run//./a b/c", "/run/a b/c"},
        {"./a", ADDRESS_UNIX, 0, "./a", "/etc/mcring/a"},
        {"../a", ADDRESS_UNIX, 0, "../a", "/etc/mcring/../a"},
        {"cache.sock", ADDRESS_UNIX, 0, "cache.sock", "/etc/mcring/cache.sock"},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct address address;
        char text[SOCKET_ADDRESS_TEXT_SIZE];
        assert_null(address_init(&address, forms[i].text, "/etc/mcring"));
        assert_string_equal(address.text, forms[i].text);
        assert_string_equal(address.host, forms[i].host);
        assert_string_equal(socket_address_format(&address.socket, text), forms[i].socket);
        assert_int_equal(address.kind, forms[i].kind);
        assert_int_equal(address.port, forms[i].port);
        address_fini(&address);
    }
}

static void a_bad_address_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"11211", "needs a host"},
        {":11211", "host is missing"},
        {"*:11211", "0.0.0.0"},
        {"a:", "port"},
        {"a:0", "port"},
        {"a:65536", "port"},
        {"a:+1", "port"},
        {"a:1:1", "weight"},
        {"a:1 b", "space"},
        {"a;b", "more than one"},
        {"/a /b", "more than one"},
        {"\"a:1\"", "quotes"},
        {"a\tb", "control"},
        {"tcp://a:1", "URL"},
        {"unix:/a", "unix:"},
        {"~/a", "HOME"},
        {"$HOST", "braces"},
        {"::1", "brackets"},
        {"[::1", "bracket"},
        {"[::1]1", "port"},
        {"[127.0.0.1]", "IPv6"},
        {"127.1", "IPv4"},
        {"127.0.0.256", "IPv4"},
        {"127.0.0.01", "IPv4"},
        {"127.0.0.1.11211", "IPv4"},
        {"127.0.0.0/8", "'/'"},
        {"a:1/0", "'/'"},
        {"a..example", "dots"},
        {"-a.example", "put a space after"},
        {".a.example", "dashes"},
        {"user@a.example", "ASCII"},
        {"/run/", "directory"},
        {"/run/a.sock:11211", "port"},
        {"/run/a.sock 0660", "mode"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        const char *problem = address_init(&address, cases[i][0], NULL);
        if (!problem || !strstr(problem, cases[i][1]) || !strstr(problem, "; "))
            fail_msg("'%s' gave: %s", cases[i][0], problem ? problem : "no problem");
        assert_null(address.text);
        assert_null(address.host);
    }
}

static void a_path_must_fit_together_with_its_directory(void **state)
{
    (void)state;
    struct address address;
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    char *name = must_format("./x%0103d", 0);
    assert_null(address_init(&address, name, "/a"));
    assert_int_equal(strlen(socket_address_format(&address.socket, text)), 107);
    address_fini(&address);
    assert_non_null(address_init(&address, name, "/ab"));
    free(name);
}

static void sockets_have_a_total_order(void **state)
{
    (void)state;
    static const char *const ascending[] = {
        "unresolved.example", "/a",      "/b",      "127.0.0.1:255", "127.0.0.1:256",
        "127.0.0.2:1",        "[::1]:1", "[::1]:2", "[fe80::1]:2",   "[fe80::1%lo]:1",
    };
    for (size_t i = 0; i < COUNT_OF(ascending); i++) {
        for (size_t j = 0; j < COUNT_OF(ascending); j++) {
            struct socket_address a = socket_of(ascending[i]);
            struct socket_address b = socket_of(ascending[j]);
            int order = socket_address_compare(&a, &b);
            assert_int_equal(order < 0, i < j);
            assert_int_equal(order > 0, i > j);
        }
    }
}

static bool reaches(const char *server_text, const char *listener_text)
{
    struct socket_address server = socket_of(server_text);
    struct socket_address listener = socket_of(listener_text);
    return socket_address_reaches(&server, &listener);
}

static void a_server_reaches_the_listener_that_the_kernel_would_choose(void **state)
{
    (void)state;
    assert_true(reaches("127.0.0.1:1", "127.0.0.1:1"));
    assert_true(reaches("127.9.9.9:1", "0.0.0.0:1"));
    assert_true(reaches("0.0.0.0:1", "127.0.0.1:1"));
    assert_true(reaches("[::ffff:127.0.0.1]:1", "127.0.0.1:1"));
    assert_true(reaches("[::1]:1", "[::]:1"));
    assert_true(reaches("[::]:1", "[::1]:1"));
    assert_false(reaches("127.0.0.1:2", "0.0.0.0:1"));
    assert_false(reaches("127.0.0.2:1", "127.0.0.1:1"));
    assert_false(reaches("203.0.113.77:1", "0.0.0.0:1"));
    assert_false(reaches("127.0.0.1:1", "[::]:1"));
    assert_false(reaches("a.example", "a.example"));
}

static void two_paths_to_one_directory_are_one_socket(void **state)
{
    (void)state;
    assert_true(reaches("/proc/self/../a.sock", "/proc/a.sock"));
    assert_false(reaches("/proc/self/../a.sock", "/proc/b.sock"));
    assert_false(reaches("/proc/self/a.sock", "/proc/a.sock"));
}

static void a_wildcard_overlaps_its_own_family_and_port(void **state)
{
    (void)state;
    struct socket_address wildcard = socket_of("0.0.0.0:1");
    struct socket_address covered = socket_of("127.0.0.1:1");
    struct socket_address other_port = socket_of("127.0.0.1:2");
    struct socket_address other_family = socket_of("[::]:1");
    assert_true(socket_address_overlaps(&wildcard, &covered));
    assert_true(socket_address_overlaps(&covered, &wildcard));
    assert_true(socket_address_overlaps(&covered, &covered));
    assert_false(socket_address_overlaps(&wildcard, &other_port));
    assert_false(socket_address_overlaps(&wildcard, &other_family));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_gives_its_host_port_and_socket),
        cmocka_unit_test(a_bad_address_is_refused_with_its_cause),
        cmocka_unit_test(a_path_must_fit_together_with_its_directory),
        cmocka_unit_test(sockets_have_a_total_order),
        cmocka_unit_test(a_server_reaches_the_listener_that_the_kernel_would_choose),
        cmocka_unit_test(two_paths_to_one_directory_are_one_socket),
        cmocka_unit_test(a_wildcard_overlaps_its_own_family_and_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
