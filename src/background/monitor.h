/* Decides whether one server is in service, by probing it with `version`, and takes each probe
 * through its other steps. The control thread only. */
#pragma once

struct membership;
struct monitor;
struct router;
struct server;
struct task;

/* Retains `server`, which is pending from now on, unless it is out. `news` is run after a change
 * that needs a new snapshot. */
struct monitor *monitor_new(struct router *router, struct server *server, int endpoint,
                            const struct membership *membership, struct task *news);
void monitor_free(struct monitor *monitor);

/* Acts on the server's `complaints`, if it has any. */
void monitor_hear_complaints(struct monitor *monitor);
/* Sends a new probe soon, after any that is under way. */
void monitor_probe_afresh(struct monitor *monitor);
/* A snapshot has settled. */
void monitor_review(struct monitor *monitor);
