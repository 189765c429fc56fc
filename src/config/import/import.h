/* Turns a twemproxy file into a configuration that places every key on the same server. Any
 * thread. */
#pragma once

struct config_notes;

/* Returns a valid file's text, which the caller frees, or NULL if a note is an error. Adds to
 * `notes`, whose positions are those of the twemproxy file. */
char *import_twemproxy(const char *path, struct config_notes *notes);
