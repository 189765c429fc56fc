/* Checks of the bytes that the proxy writes, for several targets. */
#pragma once

#include "fuzz.h"
#include "protocol/request.h"

/* Whether servers get it, as opposed to the proxy answering. */
bool wire_is_forwarded(const struct request *request);
/* Adds the bytes that a server would get for a request with at most one key. */
void wire_print(struct bytes *output, const struct request *request, unsigned tag,
                uint64_t cas_offset);
/* That those bytes are exactly one safe command, which parses back to the same request. */
void wire_check_request(const struct request *request);
/* In all that a server is told. */
bool wire_requests_equal(const struct request *a, const struct request *b);

struct wire_response {
    unsigned status;
    struct slice key;
    struct slice value;
};

/* Takes a binary response off `output`. It must be whole, well formed, and for that request. */
struct wire_response wire_take_response(struct slice *output, struct binary_echo echo);
