/* The ring of Go's groupcache, and the form of it that has one point for each server. */
#include "placement/scheme.h"

static uint64_t count_configured_points(const struct placement_options *options, unsigned weight)
{
    (void)weight;
    return options->values[PLACEMENT_POINTS].number;
}

static uint64_t count_one_point(const struct placement_options *options, unsigned weight)
{
    (void)options;
    (void)weight;
    return 1;
}

static char *name_by_number_and_label(char *to, struct slice label, uint64_t number)
{
    return put_slice(put_number(to, number), label);
}

static char *name_by_label(char *to, struct slice label, uint64_t number)
{
    (void)number;
    return put_slice(to, label);
}

static int later_in_list_first(const void *a, const void *b)
{
    const struct scheme_server *first = a;
    const struct scheme_server *second = b;
    return (int)second->index - (int)first->index;
}

const struct placement_scheme scheme_groupcache = {
    .name = "groupcache",
    .options = {SCHEME_OPTION_HASH(HASH_CRC32A), SCHEME_OPTION_POINTS(50)},
    .label = scheme_name_or_full_label,
    .count_points = count_configured_points,
    .name_point = name_by_number_and_label,
    .compare_claims = later_in_list_first,
};

const struct placement_scheme scheme_crc32_single = {
    .name = "crc32-single",
    .options = {SCHEME_OPTION_HASH(HASH_CRC32A)},
    .label = scheme_name_or_full_label,
    .count_points = count_one_point,
    .name_point = name_by_label,
    .compare_claims = later_in_list_first,
};
