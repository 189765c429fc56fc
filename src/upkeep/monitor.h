/* Decides whether one server is in service, by probing it with `version`, and learns which process
 * it is. The control thread only. */
#pragma once

#include <stdint.h>

struct monitor;
struct router;
struct server;
struct task;

/* Retains `server`. `news` is run after a change that needs a new routing. */
struct monitor *monitor_new(struct router *router, struct server *server, int endpoint,
                            struct task *news);
void monitor_free(struct monitor *monitor);

struct server *monitor_server(const struct monitor *monitor);
/* Any key that the process `identity` has may be stale. Another process there is innocent. */
void monitor_suspect(struct monitor *monitor, uint64_t identity);
/* Acts on the server's `complaints`, if it has any. */
void monitor_hear_complaints(struct monitor *monitor);
/* A routing has settled. */
void monitor_review(struct monitor *monitor);
