#include "cli/status/print.h"

#include <stdbool.h>
#include <string.h>

#include "cli/command.h"
#include "cli/status/print_cluster.h"
#include "cluster/document.h"
#include "report/table.h"

/* With more servers than this in all, the healthy ones are only counted. */
#define SERVERS_UNFOLDED_MAX 12
/* And then a zone has at most this many rows in a table. */
#define ZONE_ROWS_MAX 4

/* These give "" and 0 for a member that is null or missing. */

static const char *text_of(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));
    return text ? text : "";
}

static long long number_of(const json_t *object, const char *member)
{
    return field_number(object, member);
}

static bool flag_of(const json_t *object, const char *member)
{
    return json_is_true(json_object_get(object, member));
}

static double percent_of(const json_t *object, const char *member)
{
    return 100 * json_number_value(json_object_get(object, member));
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
           !flag_of(server, "purge_pending") &&
           !json_is_false(json_object_get(server, "readable")) &&
           !json_is_object(json_object_get(server, "refill")) && !flag_of(server, "gap");
}

static void add_percentage(struct table *table, double part, double whole)
{
    if (whole > 0)
        table_add(table, "%.1f%%", 100 * part / whole);
    else
        table_add(table, "%s", "");
}

/* The cause of a `no` is among the problems. */
static void add_readability(struct table *table, const json_t *server)
{
    const json_t *refill = json_object_get(server, "refill");
    const char *unread = json_object_get(server, "readable") ? "no" : "";
    table_add(table, "%s", flag_of(server, "readable") ? "yes" : unread);
    if (strcmp(text_of(refill, "state"), "running") == 0)
        table_add(table, "%d%%", (int)percent_of(refill, "progress"));
    else
        table_add(table, "%s", flag_of(server, "gap") ? "gap" : text_of(refill, "state"));
}

static void add_server(struct table *table, const json_t *server)
{
    const json_t *share = json_object_get(server, "share");
    long long hits = number_of(server, "hits");
    table_add(table, "%s", text_of(server, "address"));
    table_add(table, "%s", text_of(server, "name"));
    table_add(table, "%s", text_of(server, "state"));
    add_readability(table, server);
    table_add(table, "%s", text_of(server, "version"));
    add_percentage(table, json_number_value(share), json_is_number(share));
    table_add(table, "%lld", number_of(server, "requests"));
    add_percentage(table, (double)hits, (double)(hits + number_of(server, "misses")));
    table_add(table, "%lld", number_of(server, "errors"));
    table_add(table, "%lld", number_of(server, "outages"));
}

/* In these, `zone` is "" for a pool without zones. */

static bool is_in(const json_t *server, const char *zone)
{
    return strcmp(text_of(server, "zone"), zone) == 0;
}

struct tally {
    size_t count;
    size_t up;
    size_t readable;
};

static struct tally tally_of(const json_t *servers, const char *zone)
{
    struct tally tally = {0};
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (!is_in(server, zone))
            continue;
        tally.count++;
        tally.up += strcmp(text_of(server, "state"), "up") == 0;
        tally.readable += flag_of(server, "readable");
    }
    return tally;
}

static void print_servers(const json_t *servers, const char *zone, bool folds)
{
    size_t rows = 0;
    size_t healthy = 0;
    size_t troubled = 0;
    struct table table = {.columns = "llllllrrrrr"};
    table_add_all(&table,
                  (const char *const[]){"server", "name", "state", "read", "refill", "version",
                                        "share", "requests", "hits", "errors", "outages", NULL});
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (!is_in(server, zone))
            continue;
        if (folds && is_healthy(server)) {
            healthy++;
        } else if (folds && zone[0] && rows == ZONE_ROWS_MAX) {
            troubled++;
        } else {
            add_server(&table, server);
            rows++;
        }
    }
    table_write(&table, stdout);
    if (troubled > 0)
        printf("  and %zu more in trouble\n", troubled);
    if (healthy > 0 && rows > 0)
        printf("  and %zu healthy server%s\n", healthy, plural((long long)healthy));
}

static void print_drained(const json_t *drained, const char *zone, bool folds)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(drained); i++) {
        const json_t *server = json_array_get(drained, i);
        if (!is_in(server, zone) || (++count > ZONE_ROWS_MAX && folds))
            continue;
        const char *state = text_of(server, "state");
        const char *need =
            strcmp(state, "draining") == 0 ? "must keep running" : "is in use elsewhere";
        if (flag_of(server, "out"))
            need = "does not answer";
        command_print("  %s is %s, and %s", text_of(server, "address"), state,
                      flag_of(server, "can_switch_off") ? "can be switched off" : need);
    }
    if (folds && count > ZONE_ROWS_MAX)
        printf("  and %zu more with `drain`\n", count - ZONE_ROWS_MAX);
}

static void print_zoned_pool(const char *name, const json_t *pool, bool folds)
{
    const json_t *servers = json_object_get(pool, "servers");
    const json_t *reads = json_object_get(pool, "other_zone_reads");
    json_t *zones = json_object_get(pool, "zones");
    long long count = (long long)json_object_size(zones);
    command_print(
        "pool %s: %lld zone%s; %.3g%% of the keys have one readable copy, and %.3g%% have none",
        name, count, plural(count), percent_of(pool, "single_copy_share"),
        percent_of(pool, "no_copy_share"));
    printf("  reads sent to another zone: %lld miss, %lld unreadable, %lld hedge, %lld cas\n",
           number_of(reads, "miss"), number_of(reads, "unreadable"), number_of(reads, "hedge"),
           number_of(reads, "cas"));
    if (number_of(pool, "refusals") > 0)
        printf("  values that a zone refused: %lld\n", number_of(pool, "refusals"));
    for (void *at = json_object_iter(zones); at; at = json_object_iter_next(zones, at)) {
        const char *zone = json_object_iter_key(at);
        struct tally tally = tally_of(servers, zone);
        command_print("zone %s%s: %zu of %zu server%s up, %zu readable", zone,
                      flag_of(json_object_iter_value(at), "own") ? " (this proxy's)" : "", tally.up,
                      tally.count, plural((long long)tally.count), tally.readable);
        print_servers(servers, zone, folds);
        print_drained(json_object_get(pool, "drained"), zone, folds);
    }
}

static void print_pool(const char *name, const json_t *pool, bool folds)
{
    if (json_object_get(pool, "zones")) {
        print_zoned_pool(name, pool, folds);
        return;
    }
    const json_t *servers = json_object_get(pool, "servers");
    struct tally tally = tally_of(servers, "");
    command_print("pool %s: %zu of %zu server%s up", name, tally.up, tally.count,
                  plural((long long)tally.count));
    print_servers(servers, "", folds);
    print_drained(json_object_get(pool, "drained"), "", folds);
}

static void print_refills(const json_t *refills)
{
    long long servers = number_of(refills, "servers");
    if (servers + number_of(refills, "keys") == 0)
        return;
    printf("refills by this proxy: %lld finished, %lld with a gap; %lld keys copied, %lld without "
           "room\n",
           servers, number_of(refills, "gaps"), number_of(refills, "keys"),
           number_of(refills, "keys_without_room"));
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
    size_t zoned = 0;
    struct table table = {.columns = "llllrr"};
    table_add_all(&table,
                  (const char *const[]){"server", "pool", "zone", "sweep", "found", "done", NULL});
    for (size_t i = 0; i < count; i++) {
        const json_t *owner = json_array_get(owners, i);
        bool is_removed = json_is_true(json_object_get(owner, "removed"));
        const char *sweep = text_of(owner, "sweep");
        if (count > SERVERS_UNFOLDED_MAX && !is_removed && strcmp(sweep, "waiting") == 0) {
            folded++;
            continue;
        }
        if (count > SERVERS_UNFOLDED_MAX && !is_in(owner, "") && ++zoned > ZONE_ROWS_MAX)
            continue;
        const char *why = flag_of(owner, "draining") ? " (draining)" : " (removed)";
        table_add(&table, "%s%s", text_of(owner, "address"), is_removed ? why : "");
        table_add(&table, "%s", text_of(owner, "pool"));
        table_add(&table, "%s", text_of(owner, "zone"));
        table_add(&table, "%s", sweep);
        table_add(&table, "%lld", number_of(owner, "found"));
        table_add(&table, "%lld", number_of(owner, "done"));
    }
    printf("\nhandover: %zu earlier owner%s\n", count, plural((long long)count));
    table_write(&table, stdout);
    if (zoned > ZONE_ROWS_MAX)
        printf("  and %zu more\n", zoned - ZONE_ROWS_MAX);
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
    print_sentences("Warnings:", json_object_get(document, "warnings"), NULL);
    print_sentences("Unfinished:", json_object_get(document, "unfinished"), problems);
    putchar('\n');
    print_proxy(document);
    print_pools(json_object_get(document, "pools"));
    print_refills(json_object_get(document, "refills"));
    status_print_cluster(json_object_get(document, "cluster"));
    print_owners(json_object_get(document, "earlier_owners"));
    print_releases(json_object_get(document, "can_switch_off"));
}
