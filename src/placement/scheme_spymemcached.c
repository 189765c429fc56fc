/* The locators of Java's spymemcached. */
#include "placement/scheme.h"

#define UNWEIGHTED_POINTS 160

enum node_format {
    FORMAT_SPYMEMCACHED,
    FORMAT_LIBMEMCACHED,
};

static const char *format_name(size_t index)
{
    static const char *const names[] = {
        [FORMAT_SPYMEMCACHED] = "spymemcached",
        [FORMAT_LIBMEMCACHED] = "libmemcached",
    };
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static char *label(const struct placement_options *options, const struct address *address)
{
    if (options->numbers[PLACEMENT_NODE_FORMAT] == FORMAT_LIBMEMCACHED)
        return scheme_short_label(options, address);
    return scheme_full_label(options, address);
}

static const char *doubt(const struct placement_options *options, const struct address *address)
{
    if (address->kind == ADDRESS_NAME &&
        options->numbers[PLACEMENT_NODE_FORMAT] == FORMAT_SPYMEMCACHED)
        return "Java hashes a host's name with its IP address; set 'name' to host/ip:port, as in "
               "cache-1/10.0.0.1:11211";
    if (address->kind == ADDRESS_IP && strchr(address->host, ':'))
        return "Java writes an IPv6 address in its own way; set 'name' to the text that it hashes "
               "for this server";
    return scheme_doubt_sockets(options, address);
}

static uint64_t count_points(const struct scheme_pool *pool, unsigned weight)
{
    if (placement_uses_weights(pool->options))
        return scheme_count_ketama_points(pool, weight);
    return UNWEIGHTED_POINTS;
}

const struct placement_scheme scheme_spymemcached_ketama = {
    .name = "spymemcached-ketama",
    .options = {SCHEME_OPTION_CHOICE(PLACEMENT_NODE_FORMAT, "node_format", format_name,
                                     "libmemcached"),
                SCHEME_OPTION_FLAG(PLACEMENT_WEIGHTED, "weighted")},
    .label = label,
    .doubt = doubt,
    .hash = hash_md5,
    .order = scheme_later_in_list_first,
    .count_points = count_points,
    .digest = scheme_digest_md5,
};

const struct placement_scheme scheme_spymemcached_modula = {
    .name = "spymemcached-modula",
    .hash = hash_java_string,
    .choose = scheme_choose_modulo,
};
