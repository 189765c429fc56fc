/* What a scheme tells placement.c about itself, and the parts that schemes share. To add one,
 * define it in a scheme_*.c file and list it in SCHEMES. Any thread. */
#pragma once

#include "placement/hash.h"
#include "placement/placement.h"

/* Room for the number and separators that a scheme puts beside a label to name a point. */
#define SCHEME_POINT_TEXT_EXTRA (NUMBER_DIGITS_MAX + 4)
/* The most points that one name gives: an MD5 digest holds four. */
#define SCHEME_POINTS_PER_NAME 4

/* A server as a scheme sees it. */
struct scheme_server {
    char *label;
    double exact_weight;
    unsigned weight;     /* rounded up */
    unsigned index;      /* in the user's list */
    uint64_t weight_end; /* its weight and that of the servers before it */
};

/* A pool as a scheme sees it. While points are only being counted, it has just the first three. */
struct scheme_pool {
    const struct placement_options *options;
    size_t server_count;
    uint64_t total_weight;
    struct scheme_server *servers; /* in the scheme's order */
    hash_function *hash;           /* of keys */
    void *prepared;                /* from `prepare` */
};

/* Turns a point's name into points, and returns how many. */
typedef size_t scheme_digest(const struct scheme_pool *pool, struct slice name,
                             uint32_t points[SCHEME_POINTS_PER_NAME]);

struct placement_scheme {
    const char *name;
    bool uses_weights;
    bool takes_fractions;  /* its points are in proportion to the weight, whatever the pool */
    bool hashes_empty_tag; /* `a{}b` is hashed as nothing, instead of whole */
    /* Beside those that every scheme has. Ends at the first without a name. */
    struct placement_option options[3];

    /* The label of a server with no name. The caller frees it. NULL: scheme_bracketed_label. */
    char *(*label)(const struct placement_options *options, const struct address *address);
    /* As placement_label_doubt, for a server with no name. May be NULL. */
    const char *(*doubt)(const struct placement_options *options, const struct address *address);
    /* The hash of keys. NULL: the option `hash` chooses it, or `choose` needs none. */
    hash_function *hash;
    /* For qsort on scheme_server. NULL: list order. On a ring, the server that comes first owns a
     * point that two have. */
    int (*order)(const void *a, const void *b);

    /* A scheme with a ring has these. */

    /* How many points a server of this weight has. */
    uint64_t (*count_points)(const struct scheme_pool *pool, unsigned weight);
    /* Writes a server's point name `number`, and returns its end. NULL: `<label>-<number>`. */
    char *(*name_point)(char *to, struct slice label, uint64_t number);
    scheme_digest *digest;
    bool looks_back; /* a key belongs to the point before it, not the one after */

    /* A scheme with no ring has these. */

    /* Works out what `choose` needs for every key, in one piece from malloc. May be NULL. */
    void *(*prepare)(const struct scheme_pool *pool);
    /* An index in the user's list. */
    unsigned (*choose)(const struct scheme_pool *pool, struct slice key);
};

/* Every scheme, the default first. Of those that fit alike, `detect` names the earlier. */
#define SCHEMES(X)                                                                                 \
    X(scheme_ring)                                                                                 \
    X(scheme_groupcache)                                                                           \
    X(scheme_crc32_single)                                                                         \
    X(scheme_libmemcached_ketama_weighted)                                                         \
    X(scheme_libmemcached_ketama)                                                                  \
    X(scheme_libmemcached_modula)                                                                  \
    X(scheme_twemproxy_ketama)                                                                     \
    X(scheme_twemproxy_modula)                                                                     \
    X(scheme_spymemcached_ketama)                                                                  \
    X(scheme_spymemcached_modula)                                                                  \
    X(scheme_pymemcache_rendezvous)                                                                \
    X(scheme_dalli)                                                                                \
    X(scheme_gomemcache)                                                                           \
    X(scheme_python_memcached)                                                                     \
    X(scheme_perl_cache_memcached)                                                                 \
    X(scheme_node_hashring)                                                                        \
    X(scheme_memcached_proxy_jump)                                                                 \
    X(scheme_memcached_proxy_ring)

#define SCHEME_DECLARATION(name) extern const struct placement_scheme name;
SCHEMES(SCHEME_DECLARATION)

/* Labels. A unix socket's is its path. */

/* `host:port`, with no brackets round an IPv6 address. */
char *scheme_full_label(const struct placement_options *options, const struct address *address);
/* The same, but only `host` where the port is 11211. */
char *scheme_short_label(const struct placement_options *options, const struct address *address);
/* `host:port` or `[ipv6]:port`. */
char *scheme_bracketed_label(const struct placement_options *options,
                             const struct address *address);
/* The doubt of a scheme whose original cannot use a unix socket. */
const char *scheme_doubt_sockets(const struct placement_options *options,
                                 const struct address *address);

/* Orders */

int scheme_lower_label_first(const void *a, const void *b);
int scheme_later_in_list_first(const void *a, const void *b);

/* Rings */

/* About 160 for a server of average weight, rounded in single precision as libketama does. */
uint64_t scheme_count_ketama_points(const struct scheme_pool *pool, unsigned weight);
/* One point, from the hash of keys. */
scheme_digest scheme_digest_as_key;
/* Four points, from MD5. */
scheme_digest scheme_digest_md5;

/* Choices with no ring */

/* The key's hash modulo the number of servers. */
unsigned scheme_choose_modulo(const struct scheme_pool *pool, struct slice key);
/* The same, with each server repeated as often as its weight. */
unsigned scheme_choose_slot(const struct scheme_pool *pool, struct slice key);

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
/* It is off by default. */
#define SCHEME_OPTION_FLAG(option_id, option_name)                                                 \
    {                                                                                              \
        .id = (option_id), .kind = PLACEMENT_FLAG, .name = (option_name), .example = "true"        \
    }
/* The first choice is the default. */
#define SCHEME_OPTION_CHOICE(option_id, option_name, choice_name, other_choice)                    \
    {                                                                                              \
        .id = (option_id), .kind = PLACEMENT_CHOICE, .name = (option_name),                        \
        .choice = (choice_name), .example = (other_choice),                                        \
    }
