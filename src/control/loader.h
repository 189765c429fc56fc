/* Reads the configuration and builds its rings on a thread of its own, so that neither a slow disk
 * nor a large ring holds up new connections. The control thread only. */
#pragma once

struct config_source;
struct loader;
struct log_errors;
struct loop;
struct ring_set;
struct ring_set_changes;

/* For the start: loads on the calling thread, sets the log's format, and logs the errors and
 * warnings. NULL if there was an error. */
struct ring_set *loader_load(const struct config_source *source, struct log_errors *errors);

/* `on_loaded` runs on `loop` and takes the ring set, which is NULL after an error. `errors` is the
 * loader's from each start until then. Returns NULL, with errno set, when out of descriptors. */
struct loader *loader_new(struct loop *loop, const struct config_source *source,
                          struct log_errors *errors,
                          void (*on_loaded)(void *context, struct ring_set *ring_set),
                          void *context);
/* Waits for a load that is under way, and drops its result. */
void loader_free(struct loader *loader);

/* One at a time: not again before `on_loaded` has run. Pools that have not changed share their
 * rings with `served`, which may be NULL. */
void loader_start(struct loader *loader, struct ring_set *served);
/* In place of a load: runs ring_set_derive. Takes `changes`. */
void loader_derive(struct loader *loader, struct ring_set *from, struct ring_set_changes changes,
                   struct ring_set *served);
