/* twemproxy's `ketama` and `modula` distributions. It sorts its servers, so list order has no
 * effect. */
#include "base/alloc.h"
#include "placement/scheme.h"

/* A socket's label keeps the colon that comes before the weight in twemproxy's file. */
static char *label(const struct placement_options *options, const struct address *address)
{
    if (address->kind == ADDRESS_UNIX)
        return must_format("%s:", address->host);
    return scheme_short_label(options, address);
}

static int shorter_label_first(const void *a, const void *b)
{
    const char *first = ((const struct scheme_server *)a)->label;
    const char *second = ((const struct scheme_server *)b)->label;
    int longer = (int)strlen(first) - (int)strlen(second);
    return longer != 0 ? longer : strcmp(first, second);
}

const struct placement_scheme scheme_twemproxy_ketama = {
    .name = "twemproxy-ketama",
    .uses_weights = true,
    .options = {SCHEME_OPTION_HASH(HASH_FNV1A_64)},
    .label = label,
    .order = shorter_label_first,
    .count_points = scheme_count_ketama_points,
    .digest = scheme_digest_md5,
};

const struct placement_scheme scheme_twemproxy_modula = {
    .name = "twemproxy-modula",
    .uses_weights = true,
    .options = {SCHEME_OPTION_HASH(HASH_FNV1A_64)},
    .label = label,
    .order = shorter_label_first,
    .choose = scheme_choose_slot,
};
