/* Runs some writes of one key, all of one kind, on its leader, and gives the other zones the
 * result. Its user holds the key's lock meanwhile. The router's thread only. */
#pragma once

#include "zones/batch_state.h"

void zone_batch_start(struct zone_batch *batch);
/* Fails a batch that is still waiting when the router has ended. */
void zone_batch_abandon(struct zone_batch *batch);
