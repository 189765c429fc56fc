/* mcring's own scheme. A server's points depend on nothing but its label and weight, so list order
 * has no effect and a change never moves a key between two servers that it did not touch. */
#include "placement/scheme.h"

static uint64_t count_points(const struct placement_options *options, unsigned weight)
{
    return (uint64_t)options->values[PLACEMENT_POINTS].number * weight;
}

static char *name_point(char *to, struct slice label, uint64_t number)
{
    return put_number(put_slice(put_slice(to, label), SLICE("-")), number);
}

static int lower_label_first(const void *a, const void *b)
{
    const struct scheme_server *first = a;
    const struct scheme_server *second = b;
    return strcmp(first->label.data, second->label.data);
}

const struct placement_scheme scheme_ring = {
    .name = "ring",
    .uses_weights = true,
    .options = {SCHEME_OPTION_POINTS(4096)},
    .label = scheme_name_or_full_label,
    .hash = hash_xxh3_high,
    .count_points = count_points,
    .name_point = name_point,
    .compare_claims = lower_label_first,
};
