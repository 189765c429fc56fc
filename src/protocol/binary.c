#include "protocol/binary.h"

#define COMMAND(its_family, its_verb) .family = FAMILY_##its_family, .verb = VERB_##its_verb
#define QUIET .is_quiet = true
#define KEYED .shows_key = true

const struct binary_command binary_commands[UINT8_MAX + 1] = {
    [0x00] = {COMMAND(GET, GETS)},
    [0x01] = {COMMAND(STORE, SET)},
    [0x02] = {COMMAND(STORE, ADD)},
    [0x03] = {COMMAND(STORE, REPLACE)},
    [0x04] = {COMMAND(DELETE, DELETE)},
    [0x05] = {COMMAND(COUNT, INCR)},
    [0x06] = {COMMAND(COUNT, DECR)},
    [0x07] = {COMMAND(BARE, QUIT)},
    [0x08] = {COMMAND(FLUSH, FLUSH_ALL)},
    [0x09] = {COMMAND(GET, GETS), QUIET},
    [0x0a] = {COMMAND(BARE, MN)},
    [0x0b] = {COMMAND(BARE, VERSION)},
    [0x0c] = {COMMAND(GET, GETS), KEYED},
    [0x0d] = {COMMAND(GET, GETS), KEYED, QUIET},
    [0x0e] = {COMMAND(EXTEND, APPEND)},
    [0x0f] = {COMMAND(EXTEND, PREPEND)},
    [0x10] = {COMMAND(STAT, STATS)},
    [0x11] = {COMMAND(STORE, SET), QUIET},
    [0x12] = {COMMAND(STORE, ADD), QUIET},
    [0x13] = {COMMAND(STORE, REPLACE), QUIET},
    [0x14] = {COMMAND(DELETE, DELETE), QUIET},
    [0x15] = {COMMAND(COUNT, INCR), QUIET},
    [0x16] = {COMMAND(COUNT, DECR), QUIET},
    [0x17] = {COMMAND(BARE, QUIT), QUIET},
    [0x18] = {COMMAND(FLUSH, FLUSH_ALL), QUIET},
    [0x19] = {COMMAND(EXTEND, APPEND), QUIET},
    [0x1a] = {COMMAND(EXTEND, PREPEND), QUIET},
    [0x1c] = {COMMAND(TOUCH, TOUCH)},
    [0x1d] = {COMMAND(GAT, GATS)},
    [0x1e] = {COMMAND(GAT, GATS), QUIET},
    [0x20] = {.family = FAMILY_SASL_LIST},
    [0x21] = {.family = FAMILY_SASL_STEP},
    [0x22] = {.family = FAMILY_SASL_STEP},
    [0x23] = {COMMAND(GAT, GATS), KEYED},
    [0x24] = {COMMAND(GAT, GATS), KEYED, QUIET},
};
