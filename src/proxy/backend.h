/* One worker's pipelined connection to one server, which all of its clients share. It connects when
 * it has something to send. The worker's thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "route/tally.h"

struct backend;
struct call;
struct loop;
struct request;
struct server;
struct task;

struct backend *backend_new(struct loop *loop, struct server *server, unsigned worker);
/* Fails its calls. Freeing NULL does nothing. */
void backend_free(struct backend *backend);
struct server_tally *backend_tally(const struct backend *backend);
/* A larger value from the server is dropped, and its call fails. */
void backend_limit_values(struct backend *backend, size_t size);

/* Sends a request with one key or none. `call` finishes later, never inside this function. Returns
 * false, and leaves `call` alone, while the server is known to be failing. */
bool backend_submit(struct backend *backend, struct call *call, const struct request *request,
                    int64_t timeout);

/* Whether so much waits to be sent that large requests should stay with their clients. If so,
 * `waiter` is run once that has changed. */
bool backend_holds_back(struct backend *backend, struct task *waiter);

bool backend_timed_out_since(const struct backend *backend, int64_t time);

/* A place after every call submitted so far, and whether one of those is still awaited. */
uint64_t backend_mark(const struct backend *backend);
bool backend_owes_before(const struct backend *backend, uint64_t mark);

/* The memory in its buffers and calls, and a way to get it back that fails its calls. */
size_t backend_weight(const struct backend *backend);
void backend_drop(struct backend *backend, enum fault fault, const char *reason);
