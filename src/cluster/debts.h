/* What a member's journals mean for the cluster. A debt is a stale key that an acknowledged write
 * has left on a server: other members cannot see it, so it has to be deleted before they read
 * there. The control thread only. */
#pragma once

#include "cluster/document.h"

struct health;
struct snapshot;

/* The member has finished its requests from before a new epoch. What its journals have now holds up
 * the commit. Former guests are judged after this, and so hold up the next. */
void debts_count(const struct snapshot *snapshot);
/* A snapshot has settled, and may leave former guests. */
void debts_note_change(const struct snapshot *snapshot);
/* Has them paid without waiting for the next probe, and forgets what no longer needs a purge.
 * Returns whether some journal has work left. */
bool debts_attend(const struct snapshot *snapshot, const json_t *state, struct health *health);
/* Adds what there is to say of each server to the member's record. */
void debts_report(json_t *record, const struct snapshot *snapshot, const json_t *state,
                  bool is_leaving);
