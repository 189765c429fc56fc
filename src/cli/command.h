/* A subcommand, what the command line gives it, and what all of them share. Main thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "config/config.h"

struct layout;

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
#define EXIT_USAGE 2

enum option_id {
    OPTION_CONFIG,
    OPTION_SERVERS,
    OPTION_LISTEN,
    OPTION_TLS,
    OPTION_TLS_CA,
    OPTION_CONNECT,
    OPTION_POOL,
    OPTION_KEYS,
    OPTION_JSON,
    OPTION_SVG,
    OPTION_ONCE,
    OPTION_SECONDS,
    OPTION_LIMIT,
    OPTION_DEPTH,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

#define OPTION_BIT(id) (1U << (id))
#define OPTIONS_OF_SOURCE                                                                          \
    (OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_SERVERS) | OPTION_BIT(OPTION_LISTEN) |          \
     OPTION_BIT(OPTION_TLS) | OPTION_BIT(OPTION_TLS_CA))

struct arguments {
    const char *options[OPTION_COUNT]; /* NULL if absent; empty for one that takes no value */
    struct config_source source;       /* from the options and the environment */
    char **operands;                   /* those after the command's name */
    size_t operand_count;
};

struct command {
    const char *name;    /* NULL for the proxy itself */
    const char *summary; /* one line, for the list of commands */
    const char *usage;   /* the start of its help, before the options */
    unsigned options;    /* the OPTION_BITs that it takes, beside help and version */
    bool takes_operands;
    int (*run)(const struct arguments *arguments); /* returns the exit status */
};

extern const struct command command_serve;
extern const struct command command_check;
extern const struct command command_locate;
extern const struct command command_import;
extern const struct command command_ring;
extern const struct command command_plan;
extern const struct command command_detect;
extern const struct command command_health;
extern const struct command command_top;

/* These write one line, with control bytes escaped so that a user's text stays text. */
void command_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* To standard error, after the program's name. */
void command_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes the notes to standard error, and finishes them. */
void command_show_notes(struct config_notes *notes);
/* Writes the errors and warnings to standard error. Returns NULL if there was an error. */
struct config *command_load_config(const struct config_source *source);
/* Takes `config`. Returns NULL if that is NULL or, having said so, when out of memory. */
struct layout *command_build_layout(struct config *config);
