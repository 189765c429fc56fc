/* Notices when the configuration file has new and complete content, for `watch: true`. It polls
 * the path, which sees through any swap of symlinks and works on any file system. inotify only
 * adds what polling cannot tell: that a writer still has the file open. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct loop;
struct watch;

/* Call it before the first load, which it counts as begun. With a NULL path it never finds a
 * change. It starts disabled. */
struct watch *watch_new(const char *path);
/* Before the end of the loop that it was enabled on. */
void watch_free(struct watch *watch);

/* Calls `on_change` from time to time for as long as watch_has_change. Harmless if enabled. */
void watch_enable(struct watch *watch, struct loop *loop, void (*on_change)(void *context),
                  void *context);
void watch_disable(struct watch *watch);

/* True if the file is at rest, with other content than the last load read. */
bool watch_has_change(const struct watch *watch);

/* These go around every load, whatever caused it. The second returns false if the file changed
 * meanwhile, so that the load may have read a part of it. It then counts as not read. */
void watch_begin_load(struct watch *watch);
bool watch_end_load(struct watch *watch);

/* Hashes of the content that the last load read, and of what the file holds now, which this reads.
 * They work while it is disabled too. With no file to read, both are the same constant. */
uint64_t watch_digest_loaded(const struct watch *watch);
uint64_t watch_digest_now(const struct watch *watch);
