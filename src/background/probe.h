/* One probe of a server: a series of requests on the monitor's own connection. identify.h and
 * marker.h have the steps that follow `version`. The control thread only. */
#pragma once

#include "backend/call.h"

struct backend;
struct request;
struct router;
struct server;

struct probe;

/* `reply` is NULL if the call failed. */
typedef void probe_handler(struct probe *probe, const struct reply *reply);
/* `is_done` is false if a call failed. */
typedef void probe_ending(struct probe *probe, bool is_done);

struct probe {
    struct router *router;
    struct server *server;
    int endpoint;
    struct backend *backend; /* NULL once the monitor is being freed; no handler runs then */
    int64_t timeout;

    void *step; /* the state of the step that is under way */
    struct call call;
    probe_handler *handler;
};

/* The request's key must last until `handler` has run, which may be inside this function. */
void probe_send(struct probe *probe, const struct request *request, probe_handler *handler);
const struct endpoint *probe_endpoint(const struct probe *probe);
int64_t probe_now(const struct probe *probe);
