/* Reads the configuration and builds its rings on a thread of its own, so that neither a slow disk
 * nor a large ring holds up new connections. The control thread only. */
#pragma once

struct config_source;
struct layout;
struct layout_changes;
struct loader;
struct log_errors;
struct loop;

/* For the start: loads on the calling thread, sets the log's format, and logs the errors and
 * warnings. NULL if there was an error. */
struct layout *loader_load(const struct config_source *source, struct log_errors *errors);

/* `on_loaded` runs on `loop` and takes the layout, which is NULL after an error. `errors` is the
 * loader's from each start until then. Returns NULL, with errno set, when out of descriptors. */
struct loader *loader_new(struct loop *loop, const struct config_source *source,
                          struct log_errors *errors,
                          void (*on_loaded)(void *context, struct layout *layout), void *context);
/* Waits for a load that is under way, and drops its result. */
void loader_free(struct loader *loader);

/* One at a time: not again before `on_loaded` has run. Pools that have not changed share their
 * rings with `served`, which may be NULL. */
void loader_start(struct loader *loader, struct layout *served);
/* In place of a load: runs layout_derive. Takes `changes`. */
void loader_derive(struct loader *loader, struct layout *from, struct layout_changes changes,
                   struct layout *served);
