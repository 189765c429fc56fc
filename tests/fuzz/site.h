/* What several targets read their input against: a proxy's own file, and the means to build
 * snapshots. Nothing here connects to a server. */
#pragma once

#include <jansson.h>

#include "fuzz.h"
#include "route/snapshot.h"

/* Its ring set has a plain pool, one with zones, a route that strips, and a listener. No server has
 * an address. */
struct snapshot_plan site_plan(void);
/* A ring set of that file, which must load. */
struct ring_set *site_load(const char *text);

/* Whether no layout anywhere in the document has rings that take long to build. */
bool site_is_small(json_t *document);
/* Each of some keys goes only to servers that the snapshot has. */
void site_check_snapshot(const struct snapshot *snapshot);
