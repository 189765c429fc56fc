/* The monitors of all servers, and the maintenance of their journals through changes of snapshot.
 * The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct health;
struct router;
struct snapshot;

/* `on_news` runs at the end of a turn in which health_take_change became true. */
struct health *health_new(struct router *router, void (*on_news)(void *context), void *context);
/* After the router has stopped. */
void health_free(struct health *health);

/* For a snapshot that is about to be installed, whose pending servers it marks. `previous` may be
 * NULL. */
void health_prepare(struct health *health, struct snapshot *snapshot,
                    const struct snapshot *previous);
/* It has settled, and the next has not been built. */
void health_settle(struct health *health, const struct snapshot *previous);
void health_hear_complaints(struct health *health);
/* Starts to replay the server's journal now, if it answers. */
void health_attend(struct health *health, int endpoint, bool needs_probe);
/* Every server gets a new probe soon. */
void health_probe_afresh(struct health *health);
/* See membership.h for these three. */
bool health_awaits_names(const struct health *health);
int64_t health_members_known_since(const struct health *health);
void health_know_members_since(struct health *health, int64_t time);
/* Whether some server has changed since the last time this was asked. */
bool health_take_change(struct health *health);
