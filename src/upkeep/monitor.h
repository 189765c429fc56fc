/* Decides whether one server is in service, by probing it with `version`, and takes each probe
 * through its other steps. The control thread only. */
#pragma once

struct arrivals;
struct monitor;
struct router;
struct server;
struct task;

/* Retains `server`, which is pending from now on. `news` is run after a change that needs a new
 * routing. */
struct monitor *monitor_new(struct router *router, struct server *server, int endpoint,
                            const struct arrivals *arrivals, struct task *news);
void monitor_free(struct monitor *monitor);

struct server *monitor_server(const struct monitor *monitor);
/* Acts on the server's `complaints`, if it has any. */
void monitor_hear_complaints(struct monitor *monitor);
/* A routing has settled. */
void monitor_review(struct monitor *monitor);
