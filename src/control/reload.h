/* Takes each change of ring set, from the file or from DNS, through its stages to the publisher.
 * The start is the first such change. The control thread only. */
#pragma once

#include <stdbool.h>

#include "admin/status.h"
#include "base/log.h"

struct config;
struct ring_set;

/* A change that discovery begins starts at STAGE_BUILDING. */
enum reload_stage {
    STAGE_NONE,
    STAGE_LOADING,
    STAGE_RESOLVING, /* the candidate waits for its names */
    STAGE_BUILDING,  /* the loader builds the rings of discovered servers */
    STAGE_READY,     /* the candidate waits for the workers */
};

struct reload {
    /* The caller sets these, and has their news run reload_advance. */
    struct loop *loop;
    struct loader *loader;
    struct watch *watch;
    struct dns_cache *dns_cache;
    struct discovery *discovery;
    struct publisher *publisher;
    struct announcer *announcer;
    /* Opens all of a configuration's sockets, or none. */
    bool (*listen)(struct reload *reload, const struct config *config);

    bool is_held;          /* no change of ring set begins */
    bool is_wanted;        /* by a signal */
    bool has_failed_start; /* nothing was ever published, and nothing will be */
    enum reload_stage stage;
    enum {
        CAUSE_ORDER,
        CAUSE_WATCH,
        CAUSE_DNS
    } cause;
    struct ring_set *candidate;
    uint64_t applied_digest;  /* of the file that is being served; see watch.h */
    struct log_errors errors; /* since the latest load began */
};

/* Takes `ring_set`. */
void reload_start(struct reload *reload, struct ring_set *ring_set);
void reload_fini(struct reload *reload);

/* Reads the file, to compare it with what is being served. */
enum file_state reload_check_file(const struct reload *reload);

/* These two take a struct reload. The first takes whichever steps have become possible, and the
 * second is the loader's callback. */
void reload_advance(void *context);
void reload_take_ring_set(void *context, struct ring_set *ring_set);
