/* The step that deletes a journalled key at its home. The router's thread only. */
#pragma once

#include "proxy/errand.h"

/* Needs the key's lock. `then` runs with `is_home_clean` set, unless the delete failed or a write
 * of the key is in doubt. */
void clean_home(struct errand *errand, errand_step *then);

/* An errand that does only that, on the server `endpoint`, for the key of `owner`. Its reply is
 * NULL if the key may still be there. Returns false when out of memory. */
bool clean_start(struct router *router, struct call *owner, unsigned pool, int endpoint,
                 enum journal_role role);
