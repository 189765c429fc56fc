/* A subcommand, what the command line gives it, and what all of them share. Main thread only. */
#pragma once

#include <stddef.h>

#include "cli/arguments.h"

struct ring_set;

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
#define EXIT_USAGE 2

struct command {
    const char *name;    /* NULL for the proxy itself */
    const char *summary; /* one line, for the list of commands */
    const char *usage;   /* the start of its help, before the options */
    unsigned options;    /* the OPTION_BITs that it takes, beside help and version */
    struct {
        size_t min;
        size_t max;
        const char *rule; /* said where there are too few or too many */
    } operands;
    int (*run)(const struct arguments *arguments); /* returns the exit status */
};

/* The subcommands, in the order of --help. Each is defined in a file of cli/commands. */
#define COMMANDS(X)                                                                                \
    X(command_check)                                                                               \
    X(command_locate)                                                                              \
    X(command_import)                                                                              \
    X(command_ring)                                                                                \
    X(command_plan)                                                                                \
    X(command_detect)                                                                              \
    X(command_health)                                                                              \
    X(command_status)                                                                              \
    X(command_wait)                                                                                \
    X(command_proceed)                                                                             \
    X(command_explain)                                                                             \
    X(command_keys)                                                                                \
    X(command_ping)                                                                                \
    X(command_top)

#define COMMAND_DECLARATION(name) extern const struct command name;
COMMANDS(COMMAND_DECLARATION)
extern const struct command command_serve;

/* These write one line, with control bytes escaped so that a user's text stays text. */
void command_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* To standard error, after the program's name. */
void command_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes the notes to standard error, and finishes them. */
void command_show_notes(struct config_notes *notes);
/* Writes the pools' names to standard error, after a complaint. */
void command_list_pools(const struct config *config);
/* Writes the errors and warnings to standard error. Returns NULL if there was an error. */
struct config *command_load_config(const struct config_source *source);
/* Takes `config`. Returns NULL if that is NULL or, having said so, when out of memory. */
struct ring_set *command_build_ring_set(struct config *config);
