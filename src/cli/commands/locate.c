/* `mcring locate`: where keys live. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/discover.h"
#include "cli/key_list.h"
#include "report/text.h"
#include "route/ring_set.h"
#include "route/zone_order.h"

struct locator {
    struct ring_set *ring_set;
    int pool;           /* the one that was asked for, or CONFIG_NO_POOL */
    bool has_lost_pool; /* its servers could not be discovered, which ends the command */
};

/* A pool's servers are discovered when its first key comes. */
static bool find_servers(struct locator *locator, unsigned first)
{
    unsigned end = first + config_zone_span(&ring_set_config(locator->ring_set)->pools[first]);
    for (unsigned pool = first; pool < end && !locator->has_lost_pool; pool++)
        locator->has_lost_pool = !ring_set_placement(locator->ring_set, pool) &&
                                 !discover_servers(&locator->ring_set, (int)pool);
    return !locator->has_lost_pool;
}

static void print_copy(const struct ring_set *ring_set, int pool, struct slice key,
                       struct slice stored, bool is_leader)
{
    struct location location = ring_set_locate(ring_set, pool, stored);
    const struct config_pool *owner = &ring_set_config(ring_set)->pools[location.pool];
    printf("%.*s\t%s\t%s", (int)key.size, key.data, owner->name,
           owner->servers[location.server].address.text);
    if (owner->zone) {
        char *zone = text_printable(owner->zone);
        printf("\t%s\t%s", zone, is_leader ? "leader" : "follower");
        free(zone);
    }
    putchar('\n');
}

static bool locate_key(struct locator *locator, struct slice key)
{
    struct resolved_key resolved = ring_set_resolve(locator->ring_set, locator->pool, key);
    int pool = resolved.pool;
    if (resolved.stored.size == 0) {
        command_complain("'%.*s' is only a prefix that a route strips; add the rest of the key",
                         (int)key.size, key.data);
        return false;
    }
    if (pool == CONFIG_NO_POOL) {
        command_complain("no route matches '%.*s' and there is no default_pool; choose a pool "
                         "with --pool NAME",
                         (int)key.size, key.data);
        return false;
    }
    if (!find_servers(locator, (unsigned)pool))
        return false;
    uint8_t order[CONFIG_ZONES_MAX];
    unsigned count =
        zone_order(&ring_set_config(locator->ring_set)->pools[pool], resolved.stored, order);
    for (unsigned i = 0; i < count; i++)
        print_copy(locator->ring_set, pool + order[i], key, resolved.stored, i == 0);
    return true;
}

static bool locate_operands(struct locator *locator, const struct arguments *arguments)
{
    bool all_located = true;
    for (size_t i = 0; i < arguments->operand_count && !locator->has_lost_pool; i++) {
        struct slice key = slice_of(arguments->operands[i]);
        const char *problem = key_list_problem(key);
        if (problem)
            command_complain("'%s': %s", key.data, problem);
        if (problem || !locate_key(locator, key))
            all_located = false;
    }
    return all_located;
}

static bool locate_input(struct locator *locator)
{
    if (isatty(STDIN_FILENO))
        command_complain("reading one key a line; end with Ctrl-D");
    struct key_list list = {.stream = stdin, .name = "standard input"};
    bool all_located = true;
    struct slice key;
    while (!ferror(stdout) && !locator->has_lost_pool && key_list_next(&list, &key)) {
        if (!locate_key(locator, key))
            all_located = false;
    }
    return all_located && !list.failed;
}

static int locate(const struct arguments *arguments)
{
    struct config *config = command_load_config(&arguments->source);
    if (!config)
        return EXIT_FAILURE;
    const char *pool_name = arguments->options[OPTION_POOL];
    int pool = pool_name ? config_find_pool(config, pool_name) : CONFIG_NO_POOL;
    if (pool_name && pool == CONFIG_NO_POOL) {
        command_complain("there is no pool '%s'; the pools are:", pool_name);
        command_list_pools(config);
        config_free(config);
        return EXIT_FAILURE;
    }

    struct locator locator = {.ring_set = command_build_ring_set(config), .pool = pool};
    if (!locator.ring_set)
        return EXIT_FAILURE;
    bool all_located = arguments->operand_count > 0 ? locate_operands(&locator, arguments)
                                                    : locate_input(&locator);
    ring_set_release(locator.ring_set);
    return all_located ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_locate = {
    .name = "locate",
    .summary = "show which pool and server each key goes to",
    .usage = "Usage: mcring locate (-c FILE | -s A,B,C) [--pool NAME] [--] [KEY...]\n"
             "\n"
             "Prints each key, its pool and its server's address, separated by tabs.\n"
             "In a pool with zones, a key has a line for each zone, its leader's first, which\n"
             "ends with the zone's name and `leader` or `follower`.\n"
             "With no KEY, reads one key a line from standard input.\n"
             "Uses no network, unless a key's pool discovers its servers. So it knows of no\n"
             "outage or handover: `mcring explain` asks the running proxy.\n",
    .options = OPTIONS_OF_SOURCE | OPTION_BIT(OPTION_POOL),
    .operands = {.max = SIZE_MAX},
    .run = locate,
};
