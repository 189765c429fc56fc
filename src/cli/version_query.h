/* Asks servers what they are. Names resolve, and TLS works, as in the proxy. It blocks. Main
 * thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "config/config.h"
#include "protocol/dialect.h"

/* Set `pool` and `server`, and zero the rest. */
struct version_query {
    const struct config_pool *pool; /* whose timeout and TLS apply */
    const struct config_server *server;

    struct socket_address target;
    bool answered;
    struct dialect dialect;
    char *outcome; /* the version, or else why there is none; the caller frees it */
};

/* Tries many at a time, so that silent servers do not add their timeouts up. `dns` is the
 * setting `resolver`. Returns false, having said so, if no resolver can be set up. */
bool version_query_all(struct version_query *queries, size_t count,
                       const struct socket_address *dns);
