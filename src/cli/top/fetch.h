/* Gets a sample of the keys from a running proxy. It blocks. Main thread only. */
#pragma once

#include <stddef.h>

#include "base/address.h"
#include "client/sampler.h"

/* Returns each worker's picks, which the caller frees, or says why not and returns NULL. */
struct picks *top_fetch(const struct socket_address *control, int64_t duration, bool names_clients,
                        size_t *count);
