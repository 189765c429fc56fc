/* Keeps in `state_dir` what the next process has to know. While this one runs, that is what would
 * be safe to assume if it were killed, and is written only when it changes. At the end it is exact.
 * The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct config;
struct loop;
struct publisher;
struct recorder;

/* Without a `path`, it writes nothing. */
struct recorder *recorder_new(struct loop *loop, const char *path, struct publisher *publisher);
/* Logs why not, if the folder is there but cannot be had. */
bool recorder_can_start(const struct recorder *recorder);
bool recorder_is_idle(const struct recorder *recorder);
void recorder_free(struct recorder *recorder);
/* NULL without `state_dir`. */
struct state_dir *recorder_dir(const struct recorder *recorder);

/* The publisher has a new snapshot. If that has to be recorded, the workers get it once it is, or
 * once the disk has had a moment for that. With `may_block`, this waits for that itself. */
void recorder_note_snapshot(struct recorder *recorder, bool may_block);
/* A server may have failed. */
void recorder_review(struct recorder *recorder);
/* Why the state cannot be written now, or NULL. */
const char *recorder_problem(const struct recorder *recorder);

/* These go before and after workers_stop. The second gives the exact state. */
void recorder_prepare_end(const struct recorder *recorder);
json_t *recorder_describe_end(const struct recorder *recorder);
/* Writes that, and waits a few seconds at most. */
void recorder_write_end(struct recorder *recorder);
