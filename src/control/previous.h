/* The pools' `previous` blocks: where the keys were before this process started. The control thread
 * only. */
#pragma once

struct config;
struct layout;
struct routing;

/* `layout` with the servers and placements of the blocks whose `until` is still to come. NULL if
 * there are none. The caller releases it. */
struct layout *previous_derive(const struct layout *layout);
/* For a routing of that layout. */
void previous_warn_of_unresolved(const struct routing *routing);
/* For a reload. Both are as written. */
void previous_warn_of_changes(const struct config *before, const struct config *after);
