/* What a scheme tells placement.c about itself. To add one, define it in a scheme_*.c file, declare
 * it here and list it in scheme.c. Any thread. */
#pragma once

#include "placement/hash.h"
#include "placement/placement.h"

/* Room for the number and separators that a scheme puts beside a label to name a point. */
#define SCHEME_POINT_TEXT_EXTRA (NUMBER_DIGITS_MAX + 4)

/* A server as a scheme sees it. */
struct scheme_server {
    struct slice label; /* a NUL follows it */
    unsigned weight;
    unsigned index; /* in the user's list */
};

struct placement_scheme {
    const char *name;
    bool uses_weights;
    /* Beside those that every scheme has. Ends at the first without a name. */
    struct placement_option options[PLACEMENT_OPTION_COUNT];

    /* The caller frees it. */
    char *(*label)(const struct placement_server *server);
    /* The hash of keys and of points' names. NULL: the option `hash` chooses it. */
    hash_function *hash;
    /* How many points a server of this weight has. */
    uint64_t (*count_points)(const struct placement_options *options, unsigned weight);
    /* Writes the text whose hash is a server's point `number`, and returns its end. */
    char *(*name_point)(char *to, struct slice label, uint64_t number);
    /* For qsort on scheme_server: the one that sorts first owns a point that both have. */
    int (*compare_claims)(const void *a, const void *b);
};

extern const struct placement_scheme scheme_ring;
extern const struct placement_scheme scheme_groupcache;
extern const struct placement_scheme scheme_crc32_single;

/* The server's name if it has one, or else `host:port`, `[ipv6]:port` or its socket's path. */
char *scheme_name_or_full_label(const struct placement_server *server);

/* Rows for a scheme's `options`. */
#define SCHEME_OPTION_HASH(default_hash)                                                           \
    {                                                                                              \
        .id = PLACEMENT_HASH, .kind = PLACEMENT_CHOICE, .name = "hash",                            \
        .default_number = (default_hash), .choice = hash_name, .example = "md5",                   \
    }
#define SCHEME_OPTION_POINTS(default_points)                                                       \
    {                                                                                              \
        .id = PLACEMENT_POINTS, .kind = PLACEMENT_NUMBER, .name = "points", .min = 1,              \
        .max = PLACEMENT_POINTS_MAX, .default_number = (default_points),                           \
        .example = #default_points,                                                                \
    }
