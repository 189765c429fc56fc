/* One server in a state's document: which process it is, its health, and its journal. The control
 * thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct endpoint;
struct journal_budget;

/* What a process that is killed would have to assume of a server. */
struct server_risk {
    bool has_stale_keys;
    bool has_guests;        /* that it still stands in for */
    bool has_former_guests; /* or may have */
    uint64_t cutoff;        /* the stale ones all have a lower CAS number; or 0 */
};

/* With `risk`, the journal is written as one that covers that, and otherwise exactly. No worker
 * may be running then. */
json_t *saved_server_write(const struct endpoint *endpoint, const struct server_risk *risk,
                           int64_t now);
/* Fills in all but `tls`. Returns false, with no server, if it makes no sense. */
bool saved_server_read(struct endpoint *endpoint, const json_t *saved, unsigned routers,
                       struct journal_budget *budget, int64_t now);
