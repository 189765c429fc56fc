/* The values that a file gives, and the words for a change. The messages for bad files are tested
 * through `mcring check`. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "config/changes.h"
#include "config/config.h"

#define POOL "pools:\n  main:\n    servers: a.example\n"
#define TWO_POOLS POOL "  other:\n    servers: b.example\n"

static const char everything[] =
    "listen:\n"
    "  - localhost:1\n"
    "  - {address: run/a.sock, mode: 0660, pool: sessions}\n"
    "threads: 3\n"
    "resolver: 127.0.0.1\n"
    "allow_flush: false\n"
    "limits: {clients: 7, value: 1KB, line: 2KB, memory: 3MB}\n"
    "routes:\n"
    "  - {prefix: 'session:', pool: sessions}\n"
    "default_pool: main\n"
    "pools:\n"
    "  sessions:\n"
    "    servers: a.example, b.example:2\n"
    "    placement: {scheme: groupcache, hash: md5, points: 9, hash_tag: $$}\n"
    "  main:\n"
    "    timeout: 250ms\n"
    "    servers:\n"
    "      - {address: '[::1]:3', name: c, weight: 4}\n";

static struct config *try_load(const char *text, size_t size, struct config_notes *notes)
{
    char path[] = "/tmp/mcring-test-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, text, size), size);
    close(file);
    struct config *config = config_load(&(struct config_source){.path = path}, notes);
    unlink(path);
    return config;
}

static struct config *load(const char *text)
{
    struct config_notes notes = {0};
    struct config *config = try_load(text, strlen(text), &notes);
    if (!config)
        fail_msg("%s", notes.notes[0].text);
    config_notes_fini(&notes);
    return config;
}

static void assert_socket(const struct socket_address *socket, const char *expected)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    assert_string_equal(socket_address_format(socket, text), expected);
}

static void assert_placement(const struct config_pool *pool, const char *expected)
{
    char *description = placement_options_describe(&pool->placement);
    assert_string_equal(description, expected);
    free(description);
}

/* Takes both. An empty `expected` means no change. */
static void assert_changes(struct config *before, struct config *after, const char *expected)
{
    char *changes = config_changes(before, after);
    assert_string_equal(changes ? changes : "", expected);
    assert_int_equal(changes == NULL, *expected == '\0');
    free(changes);
    config_free(before);
    config_free(after);
}

static void assert_same(const char *text, const char *plain)
{
    assert_changes(load(text), load(plain), "");
}

static void one_pool_is_a_complete_file(void **state)
{
    (void)state;
    struct config *config = load(POOL);
    assert_int_equal(config->listener_count, 1);
    assert_socket(&config->listeners[0].address.socket, "127.0.0.1:11211");
    assert_int_equal(config->listeners[0].mode, -1);
    assert_int_equal(config->listeners[0].pool, CONFIG_NO_POOL);
    assert_int_equal(config->threads, 0);
    assert_int_equal(config->resolver.size, 0);
    assert_true(config->allow_flush);
    assert_int_equal(config->limits.clients, 50000);
    assert_int_equal(config->limits.value, 32 << 20);
    assert_int_equal(config->limits.line, 8 << 20);
    assert_int_equal(config->limits.memory, 256 << 20);
    assert_int_equal(config->default_pool, 0);
    assert_int_equal(config->pools[0].timeout, SECOND);
    assert_placement(&config->pools[0], "ring");
    assert_null(config->pools[0].servers[0].name);
    assert_int_equal(config->pools[0].servers[0].weight, 1);
    config_free(config);
}

static void every_setting_reaches_its_field(void **state)
{
    (void)state;
    struct config *config = load(everything);
    assert_socket(&config->listeners[0].address.socket, "127.0.0.1:1");
    assert_socket(&config->listeners[1].address.socket, "/tmp/run/a.sock");
    assert_int_equal(config->listeners[1].mode, 0660);
    assert_int_equal(config->listeners[1].pool, 0);
    assert_int_equal(config->threads, 3);
    assert_socket(&config->resolver, "127.0.0.1:53");
    assert_false(config->allow_flush);
    assert_int_equal(config->limits.clients, 7);
    assert_int_equal(config->limits.value, 1024);
    assert_int_equal(config->limits.line, 2048);
    assert_int_equal(config->limits.memory, 3 << 20);
    assert_string_equal(config->routes[0].prefix, "session:");
    assert_int_equal(config->routes[0].pool, 0);
    assert_int_equal(config->default_pool, 1);
    assert_string_equal(config->pools[0].servers[1].address.text, "b.example:2");
    assert_placement(&config->pools[0], "groupcache (hash md5, points 9, hash_tag \"$$\")");
    assert_int_equal(config->pools[1].timeout, 250 * MILLISECOND);
    assert_socket(&config->pools[1].servers[0].address.socket, "[::1]:3");
    assert_string_equal(config->pools[1].servers[0].name, "c");
    assert_int_equal(config->pools[1].servers[0].weight, 4);
    config_free(config);
}

static void a_value_may_be_spelt_in_several_ways(void **state)
{
    (void)state;
    assert_same(POOL "    timeout: 1.5 S", POOL "    timeout: 1500ms");
    assert_same(POOL "    timeout: 2 minutes", POOL "    timeout: 120s");
    assert_same(POOL "    timeout: 1h", POOL "    timeout: 60m");
    assert_same(POOL "    placement: RING", POOL "    placement: {Points: 4096}");
    assert_same(POOL "limits: {memory: 0.5 gb}", POOL "limits: {memory: 536870912B}");
    assert_same(POOL "limits: {memory: 64Mi}", POOL "limits: {memory: 65536k}");
    assert_same(POOL "allow_flush: No", POOL "allow_flush: 'false'");
    assert_same(POOL "THREADS: Auto\nlimits:\nroutes:\ndefault_pool: MAIN", POOL);
    assert_same(POOL "listen: {address: /a, mode: 0o660}", POOL "listen: {address: /a, mode: 660}");
    assert_same(POOL "listen: /a, /b,", POOL "listen: [/a, {address: /b}]");
    assert_same("pools:\n main:\n  servers: |\n   a\n   b\n", "pools: {main: {servers: [a, b]}}");
}

static void own_keys_win_over_merged_ones_and_earlier_merges_over_later(void **state)
{
    (void)state;
    assert_same("default_pool: a\n"
                "pools:\n"
                "  a: &a {servers: &list [x, y], timeout: 2s}\n"
                "  b: &b {servers: *list, timeout: 3s, placement: groupcache}\n"
                "  c: {servers: z, <<: [*a, *b]}\n",
                "default_pool: a\n"
                "pools:\n"
                "  a: {servers: [x, y], timeout: 2s}\n"
                "  b: {servers: [x, y], timeout: 3s, placement: groupcache}\n"
                "  c: {servers: z, timeout: 2s, placement: groupcache}\n");
}

static void variables_expand_once_and_only_into_text(void **state)
{
    (void)state;
    setenv("TEST_NAME", "x\", weight: 9, y: ${TEST_HOST}", 1);
    setenv("TEST_HOST", "a", 1);
    setenv("TEST_EMPTY", "", 1);
    setenv("TEST_LIST", "b, c\r\n", 1);
    unsetenv("TEST_UNSET");
    struct config *config = load("pools:\n"
                                 "  ${TEST_HOST}:\n"
                                 "    servers:\n"
                                 "      - address: ${TEST_HOST:-z}${TEST_EMPTY}:${TEST_UNSET:-5}\n"
                                 "        name: \"${TEST_NAME}\"\n"
                                 "      - {address: '${TEST_EMPTY:-b}', name: $a$$b$}\n");
    const struct config_pool *pool = &config->pools[0];
    assert_string_equal(pool->name, "${TEST_HOST}");
    assert_string_equal(pool->servers[0].address.text, "a:5");
    assert_string_equal(pool->servers[0].name, "x\", weight: 9, y: ${TEST_HOST}");
    assert_int_equal(pool->servers[0].weight, 1);
    assert_string_equal(pool->servers[1].address.text, "b");
    assert_string_equal(pool->servers[1].name, "$a$$b$");
    config_free(config);
    assert_same("pools:\n main:\n  servers: a,${TEST_LIST}", "pools: {main: {servers: [a, b, c]}}");
}

static struct config *load_options(const char *servers, const char *listen)
{
    struct config_notes notes = {0};
    struct config *config =
        config_load(&(struct config_source){.servers = servers, .listen = listen}, &notes);
    assert_int_equal(notes.count, 0);
    return config;
}

static void options_stand_for_a_file_and_the_variable_only_for_a_default(void **state)
{
    (void)state;
    struct config *plain = load(POOL);
    assert_changes(load_options("a.example", NULL), plain, "");
    setenv("MCRING_LISTEN", "/variable", 1);
    assert_same(POOL, POOL "listen: /variable");
    assert_changes(load_options("a.example", NULL), load(POOL "listen: /variable"), "");
    assert_changes(load_options("a.example", "/option"), load(POOL "listen: /file"),
                   "added listener /file; removed listener /option");
    unsetenv("MCRING_LISTEN");
}

static int default_pool_of(const char *text)
{
    struct config *config = load(text);
    int pool = config->default_pool;
    config_free(config);
    return pool;
}

static void the_default_pool_is_the_one_that_nothing_else_names(void **state)
{
    (void)state;
    assert_int_equal(default_pool_of(POOL "routes: [{prefix: a, pool: main}]"), 0);
    assert_int_equal(default_pool_of(TWO_POOLS "routes: [{prefix: a, pool: main}]"), 1);
    assert_int_equal(default_pool_of(TWO_POOLS "listen: [/a, {address: /b, pool: other}]"), 0);
    assert_int_equal(
        default_pool_of(TWO_POOLS
                        "listen: [{address: /a, pool: main}, {address: /b, pool: other}]"),
        CONFIG_NO_POOL);
}

static void assert_loads_or_says_why(const char *text, size_t size)
{
    struct config_notes notes = {0};
    struct config *config = try_load(text, size, &notes);
    bool has_error = false;
    for (size_t i = 0; i < notes.count; i++) {
        has_error |= notes.notes[i].is_error;
        assert_non_null(strstr(notes.notes[i].text, "; "));
    }
    assert_int_equal(has_error, config == NULL);
    config_notes_fini(&notes);
    if (config)
        assert_null(config_changes(config, config));
    config_free(config);
}

static void a_cut_or_mistyped_file_loads_or_says_why(void **state)
{
    (void)state;
    char text[sizeof everything];
    for (size_t at = 0; at < sizeof everything; at++) {
        assert_loads_or_says_why(everything, at);
        for (const char *typo = " \n#-:x"; *typo; typo++) {
            memcpy(text, everything, sizeof text);
            text[at] = *typo;
            assert_loads_or_says_why(text, sizeof text - 1);
        }
    }
}

static void a_change_is_named_with_its_old_and_new_value(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {POOL, POOL "limits: {memory: 1024MB}", "limits.memory 256MB -> 1GB"},
        {POOL, POOL "threads: 2\nallow_flush: off", "allow_flush true -> false"},
        {POOL, POOL "resolver: 127.0.0.1:5353", "resolver unset -> 127.0.0.1:5353"},
        {POOL, POOL "    timeout: 1.5s", "pool main: timeout 1s -> 1500ms"},
        {POOL, POOL "    placement: {points: 7}", "pool main: placement ring -> ring (points 7)"},
        {POOL, TWO_POOLS "routes: [{prefix: 'o:', pool: other}]",
         "added pool other; added route o:"},
        {TWO_POOLS "routes: [{prefix: a, pool: main}]",
         TWO_POOLS "routes: [{prefix: a, pool: other}]",
         "route a: pool main -> other; default_pool other -> main"},
        {POOL "listen: /a", POOL "listen: {address: /a, mode: 600, pool: main}",
         "listener /a: mode unset -> 0600; listener /a: pool unset -> main"},
        {POOL, "pools: {main: {servers: {address: a.example, name: a, weight: 2}}}",
         "pool main: server a.example: name unset -> a; pool main: server a.example: weight 1 -> "
         "2"},
        {POOL, "pools: {main: {servers: [b, c, d, e, f, g]}}",
         "pool main: added b, c, d, e and 2 more; pool main: removed a.example"},
        {"pools: {main: {servers: [a, b]}}", "pools: {main: {servers: [b, a]}}",
         "pool main: reordered servers"},
        {"pools: {a: {servers: x}, b: {servers: y}}\ndefault_pool: a\nlisten: /a, localhost",
         "pools: {b: {servers: y}, a: {servers: x}}\ndefault_pool: a\nlisten: 127.0.0.1, /a", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_changes(load(cases[i][0]), load(cases[i][1]), cases[i][2]);
}

static void many_changes_end_in_a_count(void **state)
{
    (void)state;
    struct config *before = load_options("a,b,c,d,e,f,g,h,i,j,k,l,m", NULL);
    struct config *after = load_options("a,b,c,d,e,f,g,h,i,j,k,l,m", NULL);
    for (size_t i = 0; i < after->pools[0].server_count; i++)
        after->listed_pools[0].servers[i].weight = 2;
    char *changes = config_changes(before, after);
    assert_string_equal(strstr(changes, "server j"), "server j: weight 1 -> 2; and 3 more");
    free(changes);
    config_free(before);
    config_free(after);
}

#define CLUSTER POOL "cluster:\n  name: a.B_1-\n"

static void a_cluster_has_urls_and_trusts_the_systems_cas(void **state)
{
    (void)state;
    struct config *config = load(CLUSTER "  etcd: http://127.0.0.1/, HTTPS://b, http://[::1]:5");
    const struct config_cluster *cluster = &config->cluster;
    assert_string_equal(cluster->name, "a.B_1-");
    assert_int_equal(cluster->lease, 5 * SECOND);
    assert_int_equal(cluster->etcd_count, 3);
    assert_socket(&cluster->etcd[0].address.socket, "127.0.0.1:2379");
    assert_string_equal(cluster->etcd[1].address.host, "b");
    assert_int_equal(cluster->etcd[1].address.port, 2379);
    assert_socket(&cluster->etcd[2].address.socket, "[::1]:5");
    assert_true(!cluster->etcd[0].is_https && cluster->etcd[1].is_https);
    assert_true(tls_profile_verifies(cluster->tls.profile));
    config_free(config);
    assert_same(POOL "cluster: off", POOL);
}

static void a_password_file_loses_its_mark_and_line_end(void **state)
{
    (void)state;
    static const char *const contents[] = {" a b", " a b\n", " a b\r\n", "\ufeff a b\r\n"};
    for (size_t i = 0; i < COUNT_OF(contents); i++) {
        char path[] = "/tmp/mcring-test-XXXXXX";
        int file = mkstemp(path);
        assert_true(write(file, contents[i], strlen(contents[i])) > 0);
        close(file);
        char *text = must_format(CLUSTER "  etcd: http://a\n  login: {user: u, password_file: %s}",
                                 path + strlen("/tmp/"));
        struct config *config = load(text);
        unlink(path);
        assert_string_equal(config->cluster.login.password, " a b");
        config_free(config);
        free(text);
    }
}

int main(void)
{
    unsetenv("MCRING_LISTEN");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_pool_is_a_complete_file),
        cmocka_unit_test(every_setting_reaches_its_field),
        cmocka_unit_test(a_value_may_be_spelt_in_several_ways),
        cmocka_unit_test(own_keys_win_over_merged_ones_and_earlier_merges_over_later),
        cmocka_unit_test(variables_expand_once_and_only_into_text),
        cmocka_unit_test(options_stand_for_a_file_and_the_variable_only_for_a_default),
        cmocka_unit_test(the_default_pool_is_the_one_that_nothing_else_names),
        cmocka_unit_test(a_cut_or_mistyped_file_loads_or_says_why),
        cmocka_unit_test(a_change_is_named_with_its_old_and_new_value),
        cmocka_unit_test(many_changes_end_in_a_count),
        cmocka_unit_test(a_cluster_has_urls_and_trusts_the_systems_cas),
        cmocka_unit_test(a_password_file_loses_its_mark_and_line_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
