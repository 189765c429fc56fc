/* A validated configuration. It never changes once loaded, so any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "base/log.h"
#include "placement/placement.h"

struct node;
struct report;

/* In place of a pool's index. */
#define CONFIG_NO_POOL (-1)

struct config_listener {
    struct address address; /* always has a socket address */
    int mode;               /* of a unix socket; -1 leaves it to the umask */
    int pool; /* the one pool that it serves, or CONFIG_NO_POOL to follow the routes */
};

struct config_server {
    struct address address;
    char *name; /* or NULL */
    unsigned weight;
};

struct config_pool {
    char *name;
    struct config_server *servers;
    size_t server_count; /* at least 1 */
    struct placement_options placement;
    int64_t timeout; /* microseconds */
};

struct config_route {
    char *prefix;
    int pool;
};

struct config_limits {
    size_t clients;
    size_t value;
    size_t line;
    size_t memory;
};

struct config {
    struct config_listener *listeners;
    size_t listener_count;
    unsigned threads;               /* 0: auto */
    struct socket_address resolver; /* empty: the system's */
    struct socket_address admin;    /* empty: off */
    struct socket_address control;  /* a unix socket; empty: off */
    bool watch;
    bool allow_flush;
    enum log_format log_format;
    struct config_limits limits;
    struct config_route *routes;
    size_t route_count;
    int default_pool; /* CONFIG_NO_POOL only if every listener has its own pool */
    struct config_pool *pools;
    size_t pool_count;
};

/* Where a configuration comes from: `-c`, or `-s` with an optional `-l`. */
struct config_source {
    const char *path;
    const char *servers;
    const char *listen;
    bool servers_are_from_variable; /* MCRING_SERVERS, not `-s` */
    const char *ignored_path; /* a file of MCRING_CONFIG that lost to that variable, or NULL */
};

/* What loading has to say, in file order. */
struct config_notes {
    struct config_note {
        bool is_error; /* otherwise a warning */
        char *text;    /* "file:line:column: problem; remedy" */
    } * notes;
    size_t count;
    enum log_format log_format; /* the one asked for, known even if there are errors */
};

/* Adds to `notes`, which starts zeroed. Returns NULL if any note is an error. */
struct config *config_load(const struct config_source *source, struct config_notes *notes);
/* The same from a tree, which it alters. `path` is that of the tree's file, or NULL. */
struct config *config_read(struct node *root, const char *path, struct report *report);
void config_free(struct config *config);
void config_notes_fini(struct config_notes *notes);

/* The index of the pool with this name in any letter case, or CONFIG_NO_POOL. */
int config_find_pool(const struct config *config, const char *name);
