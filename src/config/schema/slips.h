/* Explains keys that a table of settings does not expect, so that one slip gives one error with the
 * right remedy. Any thread. */
#pragma once

#include "config/schema/setting.h"

/* `subject` is what messages call the mapping: for a section, its key in quotes. */
void slips_refuse_unknown_keys(struct reader *reader, const struct setting *members,
                               const struct node *mapping, const char *subject);
/* True if an unknown key, which has its own error, seems to stand for the missing `member`. */
bool slips_explain_absence(const struct setting *members, const struct setting *member,
                           const struct node *mapping);
/* `host: 11211` is a mapping to YAML. Makes such an item NODE_INVALID. */
void slips_refuse_split_address(struct reader *reader, const struct setting *members,
                                struct node *item);
/* Finds settings that stand level with the names of a SETTING_NAMED, and moves them to where they
 * were meant to be. */
void slips_refuse_outdented(struct reader *reader, const struct setting_type *type,
                            struct node *mapping);
