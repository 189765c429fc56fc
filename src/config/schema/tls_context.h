/* Reads the files of a `tls` setting into an OpenSSL context. It blocks. Any thread. */
#pragma once

#include "config/config.h"
#include "config/yaml/node.h"

/* Reports what is wrong with a file at its place in `node`, the setting's value. */
struct ssl_ctx_st *tls_context_new(const struct config_tls *tls, bool is_listener,
                                   const struct node *node, struct report *report);
