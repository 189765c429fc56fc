/* The answer to one `mcring explain`: where a key goes and why, and what the servers have of it.
 * It asks them directly, so nothing is moved or cleaned. The control thread only. */
#pragma once

#include <jansson.h>

#include "admin/key_view.h"

struct explanation;

/* `on_done` borrows the document, and runs in a later turn. The explanation then frees itself. */
struct explanation *explanation_start(const struct key_view *view, struct slice key,
                                      void (*on_done)(void *context, const json_t *document),
                                      void *context);
/* `on_done` will not run. Abandoning NULL does nothing. */
void explanation_abandon(struct explanation *explanation);
