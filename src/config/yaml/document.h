/* Turns a YAML file into a plain tree: aliases followed, `<<` merged and no key repeated. It knows
 * nothing of what the keys mean. Any thread. */
#pragma once

#include "config/yaml/node.h"
#include "config/yaml/syntax.h"

/* False if an error left no tree worth reading. Either way the caller finishes `root`, which starts
 * zeroed and borrows `path`. */
bool document_load(struct node *root, const char *path, enum syntax_dialect dialect,
                   struct report *report);
