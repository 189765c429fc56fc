/* SIGUSR2: replaces the running program by the one now installed, in the same process.
 *
 *   IDLE -> CHECKING -> WAITING -> CLOSING_TLS -> PAUSING -> READY, and control.c calls
 * upgrade_exec
 *
 * Any step before READY can fail, and the proxy then serves on. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"

/* Names two descriptors for the new program: of the state, and of the clients' parcels. */
#define UPGRADE_VARIABLE "MCRING_UPGRADE"

struct upgrade {
    /* The caller sets these. */
    struct reload *reload;
    char **argv;

    enum {
        UPGRADE_IDLE,
        UPGRADE_CHECKING,    /* the new program tries the file */
        UPGRADE_WAITING,     /* for a reload to end */
        UPGRADE_CLOSING_TLS, /* plain clients are still served */
        UPGRADE_PAUSING,     /* no request starts, and those under way finish */
        UPGRADE_READY,
    } stage;
    FILE *state; /* these two are open from UPGRADE_CLOSING_TLS on */
    FILE *clients;

    const char *program;
    struct stat checked; /* that program, and the file's digest, as they were then */
    uint64_t digest;
    pid_t checker; /* or 0 */
    struct event *output;
    struct event *timer;
    int64_t deadline;
    struct log_errors said; /* by the checker */
    size_t said_size;
};

void upgrade_init(struct upgrade *upgrade);
void upgrade_fini(struct upgrade *upgrade);

/* Harmless while one is under way. */
void upgrade_start(struct upgrade *upgrade);
/* Logs the reason, and serves on. Harmless if none is under way. */
void upgrade_abandon(struct upgrade *upgrade, const char *reason);

/* After the workers have packed their clients into `clients`. `document` is the exact state, and
 * `sockets` an array of those that listen. It returns only if no program can be run. */
void upgrade_exec(struct upgrade *upgrade, json_t *document, json_t *sockets);
