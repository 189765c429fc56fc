#include "protocol/verb.h"

#include "protocol/dialect.h"
#include "protocol/reply.h"

#define R(kind) REPLY_BIT(REPLY_##kind)
#define VERB(verb_id, verb_name, verb_syntax, ...)                                                 \
    [verb_id] = {                                                                                  \
        .name = SLICE_INIT(verb_name), .id = (verb_id), .syntax = (verb_syntax), __VA_ARGS__}
#define RETRIEVAL .fetches_value = true, .hits = R(VALUE), .misses = R(END)
#define STORAGE .sends_value = true, .hits = R(STORED), .others = R(NOT_STORED)

const struct verb verbs[VERB_COUNT] = {
    VERB(VERB_GET, "get", SYNTAX_KEYS, RETRIEVAL),
    VERB(VERB_GETS, "gets", SYNTAX_KEYS, RETRIEVAL, .shows_cas = true),
    VERB(VERB_GAT, "gat", SYNTAX_KEYS, .effect = EFFECT_TOUCH, RETRIEVAL, .touches = true,
         .needs = CAN_GAT),
    VERB(VERB_GATS, "gats", SYNTAX_KEYS, .shows_cas = true, .effect = EFFECT_TOUCH, RETRIEVAL,
         .touches = true, .needs = CAN_GAT),
    VERB(VERB_SET, "set", SYNTAX_STORE, .effect = EFFECT_OVERWRITE, STORAGE),
    VERB(VERB_ADD, "add", SYNTAX_STORE, .effect = EFFECT_UPDATE, STORAGE),
    VERB(VERB_REPLACE, "replace", SYNTAX_STORE, .effect = EFFECT_UPDATE, STORAGE),
    VERB(VERB_APPEND, "append", SYNTAX_STORE, .effect = EFFECT_UPDATE, STORAGE),
    VERB(VERB_PREPEND, "prepend", SYNTAX_STORE, .effect = EFFECT_UPDATE, STORAGE),
    VERB(VERB_CAS, "cas", SYNTAX_STORE, .effect = EFFECT_UPDATE, .sends_value = true,
         .hits = R(STORED), .misses = R(NOT_FOUND), .others = R(EXISTS) | R(NOT_STORED)),
    VERB(VERB_INCR, "incr", SYNTAX_DELTA, .effect = EFFECT_UPDATE, .hits = R(NUMBER),
         .misses = R(NOT_FOUND)),
    VERB(VERB_DECR, "decr", SYNTAX_DELTA, .effect = EFFECT_UPDATE, .hits = R(NUMBER),
         .misses = R(NOT_FOUND)),
    VERB(VERB_TOUCH, "touch", SYNTAX_TOUCH, .effect = EFFECT_TOUCH, .hits = R(TOUCHED),
         .misses = R(NOT_FOUND)),
    VERB(VERB_DELETE, "delete", SYNTAX_DELETE, .effect = EFFECT_OVERWRITE, .hits = R(DELETED),
         .misses = R(NOT_FOUND)),
    VERB(VERB_MG, "mg", SYNTAX_META, .needs = CAN_META, .is_tagged = true, .fetches_value = true,
         .hits = R(VA) | R(HD), .misses = R(EN), .quiet = R(EN)),
    VERB(VERB_MS, "ms", SYNTAX_META, .needs = CAN_META, .effect = EFFECT_OVERWRITE,
         .sends_value = true, .hits = R(HD), .misses = R(NF), .others = R(NS) | R(EX),
         .quiet = R(HD)),
    VERB(VERB_MD, "md", SYNTAX_META, .needs = CAN_META | CAN_MD_CAS, .effect = EFFECT_OVERWRITE,
         .hits = R(HD), .misses = R(NF), .others = R(NS) | R(EX), .quiet = R(HD)),
    VERB(VERB_MA, "ma", SYNTAX_META, .needs = CAN_META, .effect = EFFECT_UPDATE, .is_tagged = true,
         .hits = R(VA) | R(HD), .misses = R(NF), .others = R(NS) | R(EX), .quiet = R(VA) | R(HD)),
    VERB(VERB_ME, "me", SYNTAX_DEBUG, .needs = CAN_META, .shows_cas = true, .hits = R(ME),
         .misses = R(EN)),
    VERB(VERB_MN, "mn", SYNTAX_IGNORED),
    VERB(VERB_FLUSH_ALL, "flush_all", SYNTAX_FLUSH, .needs = CAN_ADMIN, .others = R(OK)),
    VERB(VERB_VERSION, "version", SYNTAX_IGNORED, .others = R(VERSION)),
    VERB(VERB_VERBOSITY, "verbosity", SYNTAX_VERBOSITY),
    VERB(VERB_STATS, "stats", SYNTAX_STATS, .needs = CAN_ADMIN, .others = R(STATS) | R(END)),
    VERB(VERB_QUIT, "quit", SYNTAX_IGNORED),
    VERB(VERB_CONFIG, "config", SYNTAX_CONFIG),
};

/* The commonest verbs come first in enum verb_id. */
const struct verb *verb_find(struct slice name)
{
    for (const struct verb *verb = verbs; verb < verbs + VERB_COUNT; verb++) {
        if (verb->name.size == name.size && verb->name.data[0] == name.data[0] &&
            slice_equal(verb->name, name))
            return verb;
    }
    return NULL;
}
