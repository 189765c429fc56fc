/* The commands of memcached's text protocol that mcring knows. Any thread. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"
#include "protocol/effect.h"

enum verb_id {
    VERB_GET,
    VERB_SET,
    VERB_MG,
    VERB_MS,
    VERB_GETS,
    VERB_DELETE,
    VERB_GAT,
    VERB_GATS,
    VERB_ADD,
    VERB_REPLACE,
    VERB_APPEND,
    VERB_PREPEND,
    VERB_CAS,
    VERB_INCR,
    VERB_DECR,
    VERB_TOUCH,
    VERB_MD,
    VERB_MA,
    VERB_ME,
    VERB_MN,
    VERB_FLUSH_ALL,
    VERB_VERSION,
    VERB_VERBOSITY,
    VERB_STATS,
    VERB_QUIT,
    VERB_COUNT,
};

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
    SYNTAX_BARE,      /* nothing */
    SYNTAX_IGNORED,   /* anything */
};

struct verb {
    struct slice name;
    enum verb_id id;
    enum syntax syntax;
    enum effect effect; /* for a meta command, without flags; see effect_of */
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
