/* Deletes a key at its home, if the journal there says that it is stale. The router's thread only.
 */
#pragma once

#include "copies/key_op.h"

struct clean {
    struct machine machine;
    /* Its caller sets these two. */
    bool is_for_use;     /* the key is about to be used there */
    bool takes_doubtful; /* a key in doubt is deleted too, and then counts as clean */
    bool is_clean; /* the result: false if the delete failed, or a write of the key may yet run */
};

/* An action. It needs the key's lock. */
int clean_home(struct key_op *op, struct clean *clean, int next);

/* An operation that does only that, on the server `endpoint`, for the key of `parent`. Its reply is
 * NULL if the key may still be there. */
void clean_start(struct router *router, struct call *parent, unsigned pool, int endpoint,
                 enum journal_role role, bool takes_doubtful);
