#include "cli/status/print.h"

#include <stdbool.h>
#include <string.h>

#include "cli/command.h"
#include "report/table.h"

/* With more servers than this in all, the healthy ones are only counted. */
#define SERVERS_UNFOLDED_MAX 12

/* These give "" and 0 for a member that is null or missing. */

static const char *text_of(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));
    return text ? text : "";
}

static long long number_of(const json_t *object, const char *member)
{
    return json_integer_value(json_object_get(object, member));
}

static const char *plural(long long count)
{
    return count == 1 ? "" : "s";
}

static bool contains(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), item))
            return true;
    }
    return false;
}

/* Leaves out those in `said`, which may be NULL. Returns whether it printed any. */
static bool print_sentences(const char *heading, const json_t *list, const json_t *said)
{
    bool has_begun = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *sentence = json_array_get(list, i);
        if (contains(said, sentence))
            continue;
        if (!has_begun)
            puts(heading);
        has_begun = true;
        command_print("  %s", json_string_value(sentence));
    }
    return has_begun;
}

static void print_proxy(const json_t *document)
{
    long long seconds = number_of(document, "uptime_seconds");
    long long clients = number_of(document, "clients");
    long long threads = number_of(document, "threads");
    command_print("mcring %s: %s, up %lldd %02lld:%02lld:%02lld, %lld client%s, %lld thread%s",
                  text_of(document, "version"), text_of(document, "state"), seconds / 86400,
                  seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, clients, plural(clients),
                  threads, plural(threads));
}

static bool is_healthy(const json_t *server)
{
    return strcmp(text_of(server, "state"), "up") == 0 && number_of(server, "stale_keys") == 0 &&
           !json_is_true(json_object_get(server, "purge_pending"));
}

static void add_percentage(struct table *table, double part, double whole)
{
    if (whole > 0)
        table_add(table, "%.1f%%", 100 * part / whole);
    else
        table_add(table, "%s", "");
}

static void add_server(struct table *table, const json_t *server)
{
    const json_t *share = json_object_get(server, "share");
    long long hits = number_of(server, "hits");
    table_add(table, "%s", text_of(server, "address"));
    table_add(table, "%s", text_of(server, "name"));
    table_add(table, "%s", text_of(server, "state"));
    table_add(table, "%s", text_of(server, "version"));
    add_percentage(table, json_number_value(share), json_is_number(share));
    table_add(table, "%lld", number_of(server, "requests"));
    add_percentage(table, (double)hits, (double)(hits + number_of(server, "misses")));
    table_add(table, "%lld", number_of(server, "errors"));
    table_add(table, "%lld", number_of(server, "outages"));
}

static void print_pool(const char *name, const json_t *pool, bool folds)
{
    const json_t *servers = json_object_get(pool, "servers");
    size_t count = json_array_size(servers);
    size_t up = 0;
    size_t folded = 0;
    struct table table = {.columns = "llllrrrrr"};
    table_add_all(&table, (const char *const[]){"server", "name", "state", "version", "share",
                                                "requests", "hits", "errors", "outages", NULL});
    for (size_t i = 0; i < count; i++) {
        const json_t *server = json_array_get(servers, i);
        up += strcmp(text_of(server, "state"), "up") == 0;
        if (folds && is_healthy(server))
            folded++;
        else
            add_server(&table, server);
    }
    command_print("pool %s: %zu of %zu server%s up", name, up, count, plural((long long)count));
    table_write(&table, stdout);
    if (folded > 0 && folded < count)
        printf("  and %zu healthy server%s\n", folded, plural((long long)folded));
}

static void print_pools(json_t *pools)
{
    size_t count = 0;
    for (void *at = json_object_iter(pools); at; at = json_object_iter_next(pools, at))
        count += json_array_size(json_object_get(json_object_iter_value(at), "servers"));
    for (void *at = json_object_iter(pools); at; at = json_object_iter_next(pools, at))
        print_pool(json_object_iter_key(at), json_object_iter_value(at),
                   count > SERVERS_UNFOLDED_MAX);
}

static void print_owners(const json_t *owners)
{
    size_t count = json_array_size(owners);
    size_t folded = 0;
    if (count == 0)
        return;
    struct table table = {.columns = "lllrr"};
    table_add_all(&table, (const char *const[]){"server", "pool", "sweep", "found", "done", NULL});
    for (size_t i = 0; i < count; i++) {
        const json_t *owner = json_array_get(owners, i);
        bool is_removed = json_is_true(json_object_get(owner, "removed"));
        const char *sweep = text_of(owner, "sweep");
        if (count > SERVERS_UNFOLDED_MAX && !is_removed && strcmp(sweep, "waiting") == 0) {
            folded++;
            continue;
        }
        table_add(&table, "%s%s", text_of(owner, "address"), is_removed ? " (removed)" : "");
        table_add(&table, "%s", text_of(owner, "pool"));
        table_add(&table, "%s", sweep);
        table_add(&table, "%lld", number_of(owner, "found"));
        table_add(&table, "%lld", number_of(owner, "done"));
    }
    printf("\nhandover: %zu earlier owner%s\n", count, plural((long long)count));
    table_write(&table, stdout);
    if (folded > 0 && folded < count)
        printf("  and %zu waiting\n", folded);
}

static void print_releases(const json_t *releases)
{
    for (size_t i = 0; i < json_array_size(releases); i++) {
        const json_t *release = json_array_get(releases, i);
        bool is_whole = json_is_true(json_object_get(release, "swept")) &&
                        number_of(release, "keys_given_up") == 0;
        if (i == 0)
            puts("\ncan be switched off:");
        command_print("  %s%s", text_of(release, "address"),
                      is_whole ? "" : " (some of its keys were given up)");
    }
}

void status_print_screen(json_t *document)
{
    const json_t *problems = json_object_get(document, "problems");
    if (!print_sentences("Problems:", problems, NULL))
        puts("Nothing is wrong.");
    print_sentences("Unfinished:", json_object_get(document, "unfinished"), problems);
    putchar('\n');
    print_proxy(document);
    print_pools(json_object_get(document, "pools"));
    print_owners(json_object_get(document, "earlier_owners"));
    print_releases(json_object_get(document, "can_switch_off"));
}
