/* A validated configuration. It never changes once loaded, so any thread may read it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "base/log.h"
#include "placement/placement.h"
#include "protocol/login.h"

struct node;
struct report;
struct tls_profile;

/* In place of a pool's index. */
#define CONFIG_NO_POOL (-1)
/* In place of a duration. */
#define CONFIG_OFF (-1)
#define CONFIG_ZONES_MAX 8

/* A listener's or a pool's. Any of the texts may be NULL. */
struct config_tls {
    struct tls_profile *profile; /* NULL for plain text */
    char *cert;
    char *key;
    char *ca; /* for the other side's certificate */
    char *server_name;
    bool verify;
    int64_t handshake_timeout;
};

/* All NULL for none. */
struct config_login {
    char *user;
    char *password; /* as written, or as read from `password_file` */
    char *password_file;
};

/* Each includes the one before. */
enum config_access {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_ADMIN,
};

struct config_user {
    struct config_login login; /* a listener's user may have no password */
    unsigned char digest[LOGIN_DIGEST_SIZE];
    enum config_access access;
    struct config_prefixes {
        char **texts;
        size_t count; /* 0 for every key */
    } prefixes;
};

struct config_listener {
    struct address address; /* always has a socket address */
    int mode;               /* of a unix socket; -1 leaves it to the umask */
    int pool; /* the one pool that it serves, or CONFIG_NO_POOL to follow the routes */
    struct config_tls tls;
    struct address advertise; /* without `text` unless it is set */
    char *user;               /* whom its clients are taken for, or NULL */
};

enum config_discovery {
    DISCOVERY_NONE,
    DISCOVERY_ADDRESSES,
    DISCOVERY_SRV,
    DISCOVERY_ELASTICACHE,
};

/* A server or, in a configuration as it was written, an entry that stands for those that DNS has
 * under the name in `address`. A ring set that is derived from it has those servers instead. */
struct config_server {
    struct address address;
    char *name; /* or NULL */
    double weight;
    bool drain;
    enum config_discovery discovery;
    const struct config_server *found_by; /* a discovered server's entry; otherwise NULL */
    int64_t left_at; /* when a discovered server went from DNS, by clock_now; otherwise 0 */
};

struct config_failover {
    enum {
        FAILOVER_NEXT,
        FAILOVER_NONE,
        FAILOVER_SPARE
    } kind;
    char *spare; /* that pool's name, or NULL */
    int spare_pool;
};

/* Where a pool's keys were before this process started. */
struct config_previous {
    bool is_set;
    bool has_placement;
    bool has_tls;
    struct config_tls tls;
    struct placement_options placement;
    struct config_server *servers;
    size_t server_count; /* 0 for the pool's own */
    int64_t until;       /* Unix time, in seconds */
};

struct config_zone {
    char *name;
    struct config_server *servers;
    size_t server_count;
};

/* A pool or, in `pools` of struct config, one zone of a pool. A pool's zones follow one another
 * there, and routes and listeners name the first. */
struct config_pool {
    char *name;
    struct config_server *servers; /* without those that are drained */
    size_t server_count;           /* 0 only while discovery has found none */
    struct config_zone *zones;
    size_t zone_count; /* 0 for a pool without zones */
    struct placement_options placement;
    int64_t timeout; /* durations are in microseconds */
    int64_t discover_grace;
    struct config_failover failover;
    int64_t failover_ttl; /* this and the next two may be CONFIG_OFF */
    int64_t handover;
    int64_t sweep_after;
    int64_t rollout;
    int64_t hedge; /* this and the next two may be CONFIG_OFF */
    int64_t hot_key_ttl;
    int64_t miss_wait;
    bool ask_other_zones;
    bool sets_handover; /* otherwise `handover` is the default, and only a minimum */
    struct config_previous previous;
    struct config_tls tls;
    struct config_login login;

    /* From config/zones.h. */
    char *title; /* for the log: its name, with its zone's */
    char *zone;  /* that name, or NULL */
    unsigned zone_index;
    uint64_t zone_seed; /* see route/zone_order.h */
    bool is_own_zone;   /* the proxy runs in it */
    unsigned own_zone;  /* in a pool's first zone: the index of that one, or 0 */
    size_t position;    /* in `listed_pools` */
    const struct config_server *drained;
    size_t drained_count;
};

/* How many of `pools` the pool takes up. */
static inline unsigned config_zone_span(const struct config_pool *pool)
{
    return pool->zone_count > 0 ? (unsigned)pool->zone_count : 1;
}

struct config_etcd {
    char *url; /* as written */
    struct address address;
    bool is_https;
};

struct config_cluster {
    char *name; /* NULL for a proxy that is in no cluster */
    struct config_etcd *etcd;
    size_t etcd_count;
    int64_t lease;
    struct config_tls tls;
    struct config_login login;
};

struct config_route {
    char *prefix;
    int pool;
    bool strip;
};

struct config_limits {
    size_t clients;
    size_t value;
    size_t line;
    size_t memory;
    size_t journal;
    unsigned sweep_rate;
    int64_t login_time;
};

struct config {
    struct config_listener *listeners;
    size_t listener_count;
    struct config_user *users;
    size_t user_count;
    unsigned threads;               /* 0: auto */
    struct socket_address resolver; /* empty: the system's */
    struct socket_address admin;    /* empty: off */
    struct socket_address control;  /* a unix socket; empty: off */
    char *state_dir;                /* or NULL */
    struct config_cluster cluster;
    bool watch;
    bool allow_flush;
    enum log_format log_format;
    struct config_limits limits;
    struct config_route *routes;
    size_t route_count;
    bool has_strip;                   /* some route strips its prefix */
    int default_pool;                 /* CONFIG_NO_POOL only if every listener has its own pool */
    char *zone;                       /* where the proxy runs, or NULL */
    struct config_pool *listed_pools; /* as the file has them */
    size_t listed_pool_count;
    struct config_pool *pools; /* with one for each zone */
    size_t pool_count;
    bool has_zones;
};

/* Where a configuration comes from: `-c`, or `-s` with its options. */
struct config_source {
    const char *path;
    const char *servers;
    const char *listen;
    bool tls;
    const char *tls_ca;             /* implies `tls` */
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
/* A file's `control`, whatever is wrong with its other settings. Empty if that is off or wrong. */
struct socket_address config_peek_control(const char *path);
void config_free(struct config *config);
void config_notes_fini(struct config_notes *notes);

/* With an address and a name of its own. */
struct config_server config_server_copy(const struct config_server *server);
/* Frees an array of such copies. */
void config_servers_free(struct config_server *servers, size_t count);
/* How many points a ring of these servers would have. */
uint64_t config_servers_points(const struct config_server *servers, size_t count,
                               const struct placement_options *placement);
/* True if it has an entry that discovers servers. */
bool config_pool_discovers(const struct config_pool *pool);
/* How to connect to one of the pool's servers: NULL for plain text. The caller releases it. */
struct tls_profile *config_server_tls(const struct config_pool *pool,
                                      const struct config_server *server);
/* The request that logs in to them, or NULL. The caller frees it. */
char *config_pool_login(const struct config_pool *pool);
/* The pool with the servers, the placement and the TLS of its `previous`. It borrows them. */
struct config_pool config_pool_previous(const struct config_pool *pool);
/* Whether there is such a block, and a process that starts at that Unix time acts on it. */
bool config_previous_holds(const struct config_previous *previous, int64_t start);

/* The user with this name in any letter case, or NULL. */
const struct config_user *config_find_user(const struct config *config, const char *name);
/* The index of the pool with this name in any letter case, or CONFIG_NO_POOL. For a pool with zones
 * it is that of the first. */
int config_find_pool(const struct config *config, const char *name);
/* The same for the zone of pool `first` that has this name. NULL names a pool without zones. */
int config_find_zone(const struct config *config, int first, const char *zone);
/* The same for the pool and zone that have the names of `like`. */
int config_find_namesake(const struct config *config, const struct config_pool *like);
/* The first zone of the pool that `pool` belongs to, or else `pool` itself. */
static inline unsigned config_first_zone(const struct config *config, unsigned pool)
{
    return pool - config->pools[pool].zone_index;
}
/* Whether a listener has this pool of its own or, for CONFIG_NO_POOL, follows the routes. */
bool config_has_listener(const struct config *config, int pool);
/* The pool whose servers stand in for this one's, which may be itself, or CONFIG_NO_POOL. */
int config_stand_in_pool(const struct config *config, unsigned pool);
