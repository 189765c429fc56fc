/* The commands of memcached's text protocol that mcring knows. Any thread. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"
#include "protocol/effect.h"

/* clang-format off */
/* The verbs that go to their key's server, the commonest first. */
#define VERBS_WITH_KEYS(X)                                                                         \
    X(VERB_GET) X(VERB_SET) X(VERB_MG) X(VERB_MS) X(VERB_GETS) X(VERB_DELETE) X(VERB_GAT)          \
    X(VERB_GATS) X(VERB_ADD) X(VERB_REPLACE) X(VERB_APPEND) X(VERB_PREPEND) X(VERB_CAS)            \
    X(VERB_INCR) X(VERB_DECR) X(VERB_TOUCH) X(VERB_MD) X(VERB_MA) X(VERB_ME)
#define VERB_ID(id) id,
/* With this in place of a default, the compiler names each other verb that a switch lacks. */
#define VERB_CASE(id) case id:

enum verb_id {
    VERBS_WITH_KEYS(VERB_ID)
    VERB_MN,
    VERB_FLUSH_ALL,
    VERB_VERSION,
    VERB_VERBOSITY,
    VERB_STATS,
    VERB_QUIT,
    VERB_CONFIG,
    VERB_COUNT,
};
/* clang-format on */

/* What follows the verb on its line. */
enum syntax {
    SYNTAX_KEYS,      /* [exptime] key... */
    SYNTAX_STORE,     /* key flags exptime length [cas] [noreply], and a value */
    SYNTAX_DELTA,     /* key delta [noreply] */
    SYNTAX_TOUCH,     /* key exptime [noreply] */
    SYNTAX_DELETE,    /* key [0] [noreply] */
    SYNTAX_META,      /* key [length] flag..., and a value if it has a length */
    SYNTAX_DEBUG,     /* key [b] */
    SYNTAX_FLUSH,     /* [delay] [noreply] */
    SYNTAX_VERBOSITY, /* level [noreply] */
    SYNTAX_STATS,     /* [group], which is in `key` */
    SYNTAX_CONFIG,    /* get cluster */
    SYNTAX_IGNORED,   /* anything */
};

struct verb {
    struct slice name;
    enum verb_id id;
    enum syntax syntax;
    enum effect effect; /* for a meta command, without flags; see effect_of */
    unsigned needs;     /* the abilities, in dialect.h, of a server that takes it in every form */
    bool sends_value;
    bool fetches_value; /* its reply can be as large as a value */
    bool is_tagged;     /* a value comes without its key, so an opaque of ours has to name it */
    bool shows_cas;     /* whatever its flags */
    bool touches;       /* gat and gats */
    /* Sets of reply kinds, by REPLY_BIT. */
    unsigned hits;   /* the key was there, or was stored */
    unsigned misses; /* it was not */
    unsigned others; /* what else a server may answer, beside errors */
    unsigned quiet;  /* what the meta flag `q` hides */
};

extern const struct verb verbs[VERB_COUNT];

/* NULL if there is no such verb. */
const struct verb *verb_find(struct slice name);
