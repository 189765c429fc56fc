/* Chooses a pool's server for a key. A placement never changes once built, so any thread may read
 * it. What a released scheme answers is fixed for ever: tests/vectors holds the answers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "base/slice.h"

/* The configuration refuses a file past these. A point costs 9 bytes. */
#define PLACEMENT_SERVERS_MAX 10000  /* in one pool */
#define PLACEMENT_WEIGHT_MAX 1000000 /* of one server */
#define PLACEMENT_WEIGHT_MIN 0.000001
#define PLACEMENT_POINTS_MAX 16777216 /* in all pools together */

/* The longest text of an option, which is the longest key. */
#define PLACEMENT_TEXT_MAX 250
#define PLACEMENT_STOP_MAX 32

struct placement;
struct placement_scheme;

/* Schemes */

/* The default comes first. NULL past the last. */
const struct placement_scheme *placement_scheme_at(size_t index);
/* NULL if no scheme has exactly this name. */
const struct placement_scheme *placement_scheme_find(const char *name);
const char *placement_scheme_name(const struct placement_scheme *scheme);

/* Options */

enum placement_option_id {
    PLACEMENT_HASH,
    PLACEMENT_POINTS,
    PLACEMENT_HASH_TAG,
    PLACEMENT_UNHASHED_PREFIX,
    PLACEMENT_HASH_STOP,
    PLACEMENT_IGNORE_WEIGHTS,
    PLACEMENT_WEIGHTED,
    PLACEMENT_NODE_FORMAT,
    PLACEMENT_KEY_TYPE,
    PLACEMENT_SEED,
    PLACEMENT_OMODE,
    PLACEMENT_OPTION_COUNT,
};

enum placement_option_kind {
    PLACEMENT_NUMBER, /* `number`, from `min` to `max` */
    PLACEMENT_FLAG,   /* `number`, 0 or 1 */
    PLACEMENT_CHOICE, /* `number`, an index for `choice` */
    PLACEMENT_TEXT,   /* `text`, of `min` to `max` bytes; empty where it is not set */
};

/* One option as one scheme has it. In a placement_options, its number is `numbers[id]`, and its
 * text has a field of its own. */
struct placement_option {
    enum placement_option_id id;
    enum placement_option_kind kind;
    const char *name;
    unsigned min;
    unsigned max;
    unsigned default_number;
    const char *(*choice)(size_t index); /* the name of a choice, or NULL past the last */
    const char *example;                 /* a valid value as written in a file, for remedies */
};

/* A scheme and the values of its options. It owns no memory and may be copied. */
struct placement_options {
    const struct placement_scheme *scheme;
    unsigned numbers[PLACEMENT_OPTION_COUNT];
    char hash_tag[3];
    char hash_stop[PLACEMENT_STOP_MAX + 1];
    char unhashed_prefix[PLACEMENT_TEXT_MAX + 1];
    char seed[PLACEMENT_TEXT_MAX + 1];
};

/* The options of a scheme, those of every scheme included. NULL past the last. */
const struct placement_option *placement_option_at(const struct placement_scheme *scheme,
                                                   size_t index);
/* NULL if the scheme lacks the option. */
const struct placement_option *placement_option_find(const struct placement_scheme *scheme,
                                                     const char *name);

/* Gives every option its default. A NULL scheme stands for the default one. */
void placement_options_init(struct placement_options *options,
                            const struct placement_scheme *scheme);
/* Sets one of the scheme's options from its text, which for a flag is `true` or `false`. Returns
 * false, and changes nothing, if the text is not a value of that option. */
bool placement_options_set(struct placement_options *options, const struct placement_option *option,
                           const char *text);
/* The value of an option of the kind PLACEMENT_TEXT. It is empty for any other. */
const char *placement_options_text(const struct placement_options *options,
                                   enum placement_option_id id);
/* The text that would set the option, or NULL if it has its default. The caller frees it. */
char *placement_options_written(const struct placement_options *options,
                                const struct placement_option *option);
bool placement_options_equal(const struct placement_options *a, const struct placement_options *b);
/* The scheme and what differs from its defaults: `ring`, `groupcache (hash md5, points 160)`. The
 * caller frees it. */
char *placement_options_describe(const struct placement_options *options);
/* False if servers' weights make no difference. */
bool placement_uses_weights(const struct placement_options *options);
/* False for a weight out of range, and for a fraction under a scheme that has only whole ones. */
bool placement_takes_weight(const struct placement_options *options, double weight);
/* False if the scheme has no points and no arcs. */
bool placement_has_ring(const struct placement_options *options);

/* Servers */

struct placement_server {
    const struct address *address;
    const char *name; /* or NULL */
    double weight;
};

/* Prints a weight as it was written. */
#define PLACEMENT_WEIGHT_FORMAT "%.15g"

static inline bool placement_weight_is_whole(double weight)
{
    return weight == (unsigned)weight;
}

/* The text by which the scheme knows a server: its name, or one made from its address. Two servers
 * of a pool must not share one. The caller frees it. */
char *placement_label(const struct placement_options *options,
                      const struct placement_server *server);
/* NULL, or a static "cause; remedy" if the program that the scheme matches would give the server a
 * label that cannot be told from its address. */
const char *placement_label_doubt(const struct placement_options *options,
                                  const struct placement_server *server);
/* How many points a server has in a pool of this size. On a ring, one with none gets no keys. */
uint64_t placement_server_points(const struct placement_options *options, double weight,
                                 size_t server_count, double total_weight);
/* How many points placement_new would make, to compare with PLACEMENT_POINTS_MAX. It is quick. */
uint64_t placement_count_points(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count);

/* Placing keys */

/* Needs at least one server, on a ring at least one point, and the limits above kept. Keeps none of
 * its arguments. Returns NULL when out of memory. */
struct placement *placement_new(const struct placement_options *options,
                                const struct placement_server *servers, size_t server_count);
void placement_free(struct placement *placement);
/* Whether placement_new would make the same of these. It is far quicker than that. */
bool placement_is_built_from(const struct placement *placement,
                             const struct placement_options *options,
                             const struct placement_server *servers, size_t server_count);

/* An index in the servers that it was built from. Takes no lock and allocates nothing. */
unsigned placement_locate(const struct placement *placement, struct slice key);
/* Makes that quicker for a key that is about to be asked for. */
void placement_prefetch(const struct placement *placement, struct slice key);

/* What lies between the first opening character and the next closing one. Without such a pair, the
 * whole key: no later pair is tried. */
struct slice placement_tagged_part(struct slice key, const char tag[2], bool may_be_empty);
/* What precedes the first `stop` in a key. The whole key if it has none, or `stop` is empty. */
struct slice placement_part_before(struct slice key, struct slice stop);

/* Says whether the server with this index may be given a key. */
typedef bool placement_usable(void *context, unsigned server);

/* The key's owner if that is usable. Otherwise its stand-in: the next usable server clockwise or,
 * where no ring gives one, the usable server whose label has the highest hash with the key,
 * whatever its weight. -1 if none is usable. Every process gives the same answer, and it changes
 * only if that server becomes unusable or a preferred one usable. Takes no lock and allocates
 * nothing. With no ring, finding a stand-in takes time in proportion to the number of servers. */
int placement_stand_in(const struct placement *placement, struct slice key,
                       placement_usable *is_usable, void *context);

/* Arcs */

/* A run of key hashes, up to `last` inclusive, that one server owns. */
struct placement_arc {
    uint32_t last;
    unsigned server;
};

/* How many key hashes the arcs cover, from 0: 2^32, or 2^15 where the hash is `crc32`. It is 0 for
 * a scheme with no ring, which has no arcs. */
uint64_t placement_arc_range(const struct placement *placement);
/* The arc from `first`, which must be below the range, to the point that owns it or the end of the
 * range. Start at 0 and go on from `last` + 1 to see every arc in order, in constant time for each.
 * Neighbours may have the same server. */
struct placement_arc placement_arc_from(const struct placement *placement, uint32_t first);
/* True if both have arcs and give every key the same hash, so that their arcs can be compared. */
bool placement_hash_alike(const struct placement *a, const struct placement *b);
