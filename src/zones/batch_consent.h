/* When a batch may go on, in a cluster. A zone that misses a write gets the key in this member's
 * journal, which other members cannot see. So the write counts only once all have agreed not to
 * read that server. The router's thread only. */
#pragma once

#include "copies/agreement.h"
#include "zones/batch_state.h"

/* Each of these runs `batch->waiter` after AGREEMENT_WAITS. */

/* Whether it may begin, now that its zones are ranked. */
enum agreement_verdict batch_may_begin(struct zone_batch *batch);
/* Whether it may do without the zones that it has lost. */
enum agreement_verdict batch_may_omit(struct zone_batch *batch);
