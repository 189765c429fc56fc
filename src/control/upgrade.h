/* SIGUSR2: replaces the running program by the one now installed, in the same process.
 *
 *   IDLE -> CHECKING -> WAITING -> CLOSING_TLS -> PAUSING -> READY, and control.c calls
 * upgrade_exec
 *
 * Any step before READY can fail, and the proxy then serves on. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

struct config;

/* Names two descriptors for the new program: of the state, and of the clients' parcels. */
#define UPGRADE_VARIABLE "MCRING_UPGRADE"

struct upgrade {
    /* The caller sets these. */
    struct reload *reload;
    struct recorder *recorder;
    char **argv;

    enum {
        UPGRADE_IDLE,
        UPGRADE_CHECKING,    /* the new program tries the file */
        UPGRADE_WAITING,     /* for a reload to end */
        UPGRADE_CLOSING_TLS, /* plain clients are still served */
        UPGRADE_PAUSING,     /* no request starts, and those under way finish */
        UPGRADE_READY,
    } stage;
    FILE *state; /* these four are in memory, and are open while it is under way */
    FILE *clients;
    FILE *answer; /* the checker's standard output */
    FILE *errors;

    const char *program;
    struct stat checked; /* that program, and the file's digest, as they were then */
    uint64_t digest;
    pid_t checker; /* or 0 */
    bool is_wanted_again;
    struct event *timer;
    int64_t deadline;
};

void upgrade_init(struct upgrade *upgrade);
void upgrade_fini(struct upgrade *upgrade);

/* If one is under way and fails, this one follows. */
void upgrade_start(struct upgrade *upgrade);
/* Serves on. Harmless if none is under way. */
void upgrade_cancel(struct upgrade *upgrade);
/* What `check --state-version` prints: a line with the sockets and, in a cluster, one with its name
 * and endpoints. The old program compares those with its own, so every release must word them
 * alike. The caller frees it. Any thread. */
char *upgrade_describe_consent(const struct config *config);

/* After the workers have packed their clients into `clients`. `document` is the exact state, and
 * `sockets` an array of those that listen. It returns only if no program can be run. */
void upgrade_exec(struct upgrade *upgrade, json_t *document, json_t *sockets);
