/* `mcring detect`: which placement put these keys on these servers? */
#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

#include "cli/command.h"
#include "cli/detect/print.h"
#include "cli/discover.h"
#include "route/ring_set.h"

/* Fewer keys cannot tell related schemes apart. */
#define KEYS_MIN 50

/* The rest may be copies that a failover or an earlier server list left behind. */
#define SHARE_OF_A_FIT 0.95

/* Stands in for the default listener, which is often one of the servers. It is never opened. */
#define UNUSED_LISTENER "/dev/null"

static const char advice[] =
    "What to try:\n"
    "  - List every server that the clients use, and no other, in the clients' order.\n"
    "  - Write each host as the clients do: a short name, a full name and an IP address differ.\n"
    "  - Put the clients' server names and weights in a file, and run `mcring detect -c FILE`.\n"
    "  - Set a client's key prefix there as `unhashed_prefix`, and any `hash_tag`,\n"
    "    `hash_stop` or `seed`.\n"
    "  - If the pool changed lately, run this again once the old keys have expired.\n"
    "  - If clients of several kinds share the servers, no one placement explains all keys.\n";

/* Returns false, having said why, if no search could tell one placement from another. */
static bool is_telling(const struct sample *sample)
{
    size_t distinct = sample_count_distinct(sample, "", "");
    if (sample->key_count == 0 && sample->servers_failed > 0)
        command_complain("no server gave any keys");
    else if (sample->key_count < KEYS_MIN)
        command_complain("the sample is too small: %zu of the %d keys needed; let the clients "
                         "fill the pool, then try again",
                         sample->key_count, KEYS_MIN);
    else if (sample->servers_with_keys == 1)
        command_complain("only one server gave keys, which tells no placement from another; do "
                         "the clients use the others?");
    else if (3 * distinct <= 2 * sample->key_count)
        command_complain("many keys are on several servers; the clients replicate them, or one "
                         "server is listed under two addresses");
    else
        return true;
    return false;
}

/* Prints the configuration, if there is one to give. Returns true if it can be trusted. */
static bool conclude(const struct match *best, const struct sample *sample, const char *listen)
{
    bool fits = best->share >= SHARE_OF_A_FIT;
    if (fits && !best->convincing) {
        command_complain("the sample is too small: its keys have too few tags or lie on too few "
                         "servers to rule out luck; try again when the pool is fuller");
        return false;
    }
    if (best->convincing) {
        if (!fits)
            puts("#\n# This fits only in part: the keys that it does not explain would be misses.");
        detect_print_config(best, sample, listen);
    }
    if (!fits) {
        command_complain(best->convincing ? "no placement fits well, though the best beats chance"
                                          : "no placement fits: none does better than chance");
        fputs(advice, stderr);
    } else if (sample->servers_failed > 0) {
        command_complain("%zu of %zu servers could not be sampled, so the result is unproven there",
                         sample->servers_failed, sample->pool->server_count);
    }
    return fits && sample->servers_failed == 0;
}

/* Says how the file does as it is written. Returns true if it fits. */
static bool judge_file(const struct sample *sample)
{
    double share = match_own_share(sample);
    detect_print_own_share(share, sample);
    if (share < SHARE_OF_A_FIT)
        command_complain(
            "the file's own placement explains under %.0f%% of the keys; with the file "
            "as it is, the rest would be misses",
            100 * SHARE_OF_A_FIT);
    return share >= SHARE_OF_A_FIT;
}

static bool detect_pool(const struct config_pool *pool, const struct socket_address *dns,
                        const struct config_source *source)
{
    if (pool->server_count == 1) {
        command_complain("every placement is the same with one server; list all of the pool's");
        return false;
    }
    struct sample sample;
    if (!sample_init(&sample, pool, dns))
        return false;
    bool file_fits = !source->path || (sample.key_count > 0 && judge_file(&sample));
    bool found = false;
    if (is_telling(&sample)) {
        struct search search;
        search_run(&search, &sample);
        detect_print_matches(&search);
        found = conclude(&search.matches[0], &sample, source->listen);
        search_fini(&search);
    }
    sample_fini(&sample);
    return found && file_fits;
}

static int choose_pool(const struct config *config, const char *name)
{
    if (!name && config->listed_pool_count == 1)
        return 0;
    int pool = name ? config_find_pool(config, name) : CONFIG_NO_POOL;
    if (pool != CONFIG_NO_POOL)
        return pool;
    command_complain("give --pool and one of these names:");
    command_list_pools(config);
    return CONFIG_NO_POOL;
}

/* Returns false, having said why, if the pool holds a key more than once. */
static bool has_one_copy(const struct config_pool *pool)
{
    if (pool->zone_count > 1)
        command_complain(
            "pool %s has %zu zones, and detect needs one copy of each key; give it the "
            "servers of one zone, with -s A,B,C or as the `servers` of a pool",
            pool->name, pool->zone_count);
    return pool->zone_count <= 1;
}

/* Returns false, having said why, if a configuration file could not hold an option's value. */
static bool is_text(const char *option, const char *value)
{
    if (!value || !u8_check((const uint8_t *)value, strlen(value)))
        return true;
    command_complain("%s is not UTF-8 text, so no configuration file can hold it", option);
    return false;
}

static int detect(const struct arguments *arguments)
{
    struct config_source source = arguments->source;
    if (!is_text("the server list", source.servers) || !is_text("--listen", source.listen))
        return EXIT_FAILURE;
    if (!source.path && !source.listen)
        source.listen = UNUSED_LISTENER;
    struct ring_set *ring_set = command_build_ring_set(command_load_config(&source));
    if (!ring_set)
        return EXIT_FAILURE;
    const struct config *config = ring_set_written(ring_set);
    int pool = choose_pool(config, arguments->options[OPTION_POOL]);
    bool found =
        pool != CONFIG_NO_POOL && has_one_copy(&config->pools[pool]) &&
        discover_servers(&ring_set, pool) &&
        detect_pool(&ring_set_config(ring_set)->pools[pool], &config->resolver, &arguments->source);
    ring_set_release(ring_set);
    return found ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_detect = {
    .name = "detect",
    .summary = "find the placement that a running pool's clients use",
    .usage = "Usage: mcring detect (-s A,B,C [-l ADDRESS] | -c FILE [--pool NAME])\n"
             "\n"
             "Samples the servers' keys, changing nothing, and tries every placement on them.\n"
             "Prints the best matches and a configuration. Write the servers as the clients do;\n"
             "a file can also give their names and weights. With -c, it fails unless the\n"
             "file's own placement explains 95% of the keys.\n",
    .options = OPTIONS_OF_SOURCE | OPTION_BIT(OPTION_POOL),
    .run = detect,
};
