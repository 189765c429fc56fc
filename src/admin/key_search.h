/* The answer to one `mcring keys`: lists one server after another, and passes on each key with the
 * prefix that a client could read there. It keeps no keys, so it may pass one on several times. The
 * control thread only. */
#pragma once

#include "admin/key_view.h"

struct evbuffer;
struct key_search;

/* Writes the answer to `output`. The search stays in `searches` until it has been abandoned. */
struct key_search *key_search_start(struct list *searches, const struct key_view *view,
                                    struct slice prefix, struct evbuffer *output);
/* It writes no more, and frees itself once it can hang up safely. Abandoning NULL does nothing. */
void key_search_abandon(struct key_search *search);
/* For the end of the process. It may block, as listing_fini does. */
void key_searches_free(struct list *searches);
