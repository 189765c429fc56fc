/* The folder of `state_dir`: its lock, and its files, which a thread of its own writes so that a
 * slow disk holds nothing up.
 *
 * A state that has stale keys or a handover has a file name of its own. So even if that file cannot
 * be read, it is known that servers may hold stale keys. The control thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct loop;
struct state_dir;

/* A folder that cannot be had is tried again at each write. `on_written` runs after each write, or
 * attempt. */
struct state_dir *state_dir_new(struct loop *loop, const char *path,
                                void (*on_written)(void *context), void *context);
/* The errno for a folder that was there but could not be had, or 0. It is EWOULDBLOCK if another
 * process has it. */
int state_dir_obstacle(const struct state_dir *dir);
/* It leaves a thread that is stuck in a write to the process's exit. Freeing NULL does nothing. */
void state_dir_free(struct state_dir *dir);

struct state_file {
    const char *name;    /* NULL if the folder has no state */
    json_t *document;    /* the caller's, or NULL */
    const char *problem; /* static; why it is NULL */
    bool is_unfinished;
};

struct state_file state_dir_read(struct state_dir *dir);
/* Keeps a file that cannot be used from being replaced, by giving it another name. */
void state_dir_set_aside(struct state_dir *dir, const struct state_file *file);

/* Takes `text`. It replaces any that has not begun to be written. */
void state_dir_write(struct state_dir *dir, char *text, bool is_unfinished);
/* Whether every write has ended. It blocks for up to `patience`. */
bool state_dir_await(struct state_dir *dir, int64_t patience);
/* The errno of the last write, ETIMEDOUT while one has taken too long, or 0. */
int state_dir_error(struct state_dir *dir);
