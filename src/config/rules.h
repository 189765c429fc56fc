/* What must hold between the settings of a configuration. Any thread. */
#pragma once

#include "config/config.h"
#include "config/node.h"

/* Checks `config`, just read from `root`, and infers its default pool. Values that failed to read
 * are passed over, so that one mistake gives one error. */
void rules_apply(struct config *config, const struct node *root, struct report *report);
