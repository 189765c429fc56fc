/* The phrases that tables and pictures share. They hold users' bytes as they are, and the caller
 * frees them. Any thread. */
#pragma once

#include "plan/plan.h"
#include "plan/shares.h"

char *wording_of_pool(const struct config_pool *pool);
char *wording_of_skew(const struct shares *shares);
char *wording_of_shares_method(const struct shares *shares);

/* The pools of a flow, and which keys take it unless that is all of them. */
char *wording_of_flow(const struct plan *plan, const struct flow *flow);
char *wording_of_change(const struct movement *movement);
char *wording_of_movement_method(const struct movement *movement);
char *wording_of_added_zone(const struct config_pool *zone);
char *wording_of_removed_zone(const struct config_pool *zone);
