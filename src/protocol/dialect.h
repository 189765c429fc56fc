/* What a server can do, as its `version` and its `stats settings` tell. Any thread. */
#pragma once

#include <stdbool.h>

#include "base/slice.h"

struct request;

#define ERROR_UNSUPPORTED "SERVER_ERROR the key's server does not support this command\r\n"

enum ability {
    /* The version tells these. */
    CAN_ADMIN = 1 << 0, /* `stats` and `flush_all` */
    CAN_GAT = 1 << 1,
    CAN_TELL_LIFETIME = 1 << 2, /* in reply to `mg`, without which an item cannot be copied */
    CAN_META = 1 << 3,          /* in the syntax that clients use */
    CAN_MD_CAS = 1 << 4,

    /* The settings can take these away. */
    IS_CACHE = 1 << 5, /* and not a proxy, whose stats, keys and flushes are not its servers' */
    CAN_DUMP = 1 << 6,
    HAS_CRAWLER = 1 << 7, /* a dump needs it too, but it can be switched on at any time */
    HAS_CAS = 1 << 8,
    EVICTS = 1 << 9,
    LOSES_MEMORY = 1 << 10, /* a restart empties it */
};

#define ABILITIES_ALL ((1U << 11) - 1)
#define CAN_LIST (IS_CACHE | CAN_DUMP | HAS_CRAWLER)
/* An item that is stored later has a higher CAS number. */
#define HAS_CAS_ORDER (IS_CACHE | HAS_CAS)

struct dialect {
    unsigned abilities;
    char version[32]; /* printable, and empty until it is known */
};

static inline bool dialect_has(const struct dialect *dialect, unsigned abilities)
{
    return (dialect->abilities & abilities) == abilities;
}

/* `line` is the reply to `version`. Returns false, and leaves `dialect` alone, if it is none. */
bool dialect_read_version(struct dialect *dialect, struct slice line);
/* `reply` is the reply to `stats settings`, or one line of it. */
void dialect_read_settings(struct dialect *dialect, struct slice reply);

/* Why a server that sent this will serve nothing on the connection, or NULL. */
const char *dialect_refusal(struct slice reply);

/* What does not work on the server, a sentence at a time. `*next` starts at 0. NULL at the end. */
const char *dialect_next_limit(const struct dialect *dialect, unsigned *next);

/* Whether some kind of server would run its value as commands, or take it for a login. */
bool dialect_can_be_misread(const struct request *request);

/* `request` itself, or the same in other words, written in `room`, or NULL if the server can take
 * neither. A client's own meta request is never reworded, since its reply would differ. */
const struct request *dialect_adapt(unsigned abilities, const struct request *request,
                                    struct request *room);
