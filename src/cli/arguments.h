/* The options of all commands, and the reading of a command line. Main thread only. */
#pragma once

#include <stddef.h>

#include "config/config.h"

/* Each option's id, letter or 0, name, value or NULL, and help, in the order of --help. */
/* clang-format off */
#define OPTIONS(X)                                                                                 \
    X(OPTION_CONFIG, 'c', "config", "FILE", "the configuration file")                              \
    X(OPTION_SERVERS, 's', "servers", "A,B,C", "one pool of these servers, in place of a file")    \
    X(OPTION_LISTEN, 'l', "listen", "ADDRESS",                                                     \
      "with -s, where to listen (default 127.0.0.1:11211)")                                        \
    X(OPTION_TLS, 0, "tls", NULL, "with -s, reach the servers over TLS")                           \
    X(OPTION_TLS_CA, 0, "tls-ca", "FILE", "the same, trusting these CAs and not the system's")     \
    X(OPTION_CONNECT, 0, "connect", NULL, "also try each server, and a cluster's etcd")            \
    X(OPTION_STATE_VERSION, 0, "state-version", "N", "also check that this release can read such a state") \
    X(OPTION_POOL, 0, "pool", "NAME", "use this pool, whatever the routes say")                    \
    X(OPTION_KEYS, 0, "keys", "FILE", "your keys, one a line or a metadump; - is standard input")  \
    X(OPTION_JSON, 0, "json", NULL, "print JSON in place of tables")                               \
    X(OPTION_SVG, 0, "svg", "OUT", "also write a picture to this file")                            \
    X(OPTION_ONCE, 0, "once", NULL, "print one report, even on a terminal")                        \
    X(OPTION_SECONDS, 0, "seconds", "N", "sample for this long (default 2)")                       \
    X(OPTION_LIMIT, 0, "limit", "N", "rows in each table (default 10, or what fits)")              \
    X(OPTION_DEPTH, 0, "depth", "N", "a prefix has up to this many parts (default 1)")             \
    X(OPTION_TIMEOUT, 0, "timeout", "D", "give up after this long, as in 90s (default: never)")    \
    X(OPTION_CLIENTS, 0, "clients", NULL, "show who sends the traffic, in place of keys")          \
    X(OPTION_PREFIX, 0, "prefix", "P", "the keys that start with this")                            \
    X(OPTION_DELETE, 0, "delete", NULL, "delete them, after showing the count and asking")         \
    X(OPTION_YES, 0, "yes", NULL, "with --delete, do not ask")                                     \
    X(OPTION_USER, 0, "user", "NAME", "log in as this user, by SASL in binary")                    \
    X(OPTION_PASSWORD_FILE, 0, "password-file", "FILE", "its first line is the password")          \
    X(OPTION_HELP, 'h', "help", NULL, "show this help")                                            \
    X(OPTION_VERSION, 'V', "version", NULL, "show the version")
/* clang-format on */

#define OPTION_ID(id, ...) id,
enum option_id {
    OPTIONS(OPTION_ID) OPTION_COUNT
};

#define OPTION_BIT(id) (1U << (id))
#define OPTIONS_OF_SOURCE                                                                          \
    (OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_SERVERS) | OPTION_BIT(OPTION_LISTEN) |          \
     OPTION_BIT(OPTION_TLS) | OPTION_BIT(OPTION_TLS_CA))

struct option_text {
    char letter;
    const char *name;
    const char *value;
    const char *help;
};

extern const struct option_text option_texts[OPTION_COUNT];

struct arguments {
    const char *options[OPTION_COUNT]; /* NULL if absent; empty for one that takes no value */
    struct config_source source;       /* from the options and the environment */
    char **operands;                   /* those after the command's name */
    size_t operand_count;
    char **argv; /* the whole command line */
};

/* These return NULL, or a problem that the caller frees. */

/* `operands` has room for every word, and the rest is zero. Options may come before, between and
 * after the operands, of which the command's name is still one. */
char *arguments_read(struct arguments *arguments, int argc, char **argv);
/* Fills `source`, for a command that takes OPTIONS_OF_SOURCE. */
char *arguments_choose_source(struct arguments *arguments);
