/* Keeps a configuration from the machine: no file that it names is read, no socket is opened, and
 * the environment is fixed. */
#pragma once

#include "base/slice.h"

struct config_notes;

/* What the product's connections read, with "\xff\xff" between one and the next. While its `data`
 * is set, they lead nowhere else, and they are refused once nothing is left. */
extern struct slice isolated_answers;
/* While this is set, it stands in for each connect. */
extern int (*isolated_connector)(int socket);

/* The path of a file in memory that holds `text`, until the next call. */
const char *isolated_file(struct slice text);
/* As config_load, from such a file. */
struct config *isolated_load(struct slice text, struct config_notes *notes);
