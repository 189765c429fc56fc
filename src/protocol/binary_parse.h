/* Reads a client's binary frame as the text request that does the same. Any thread. */
#pragma once

#include "protocol/request_parse.h"

/* As struct parse, except that the size of an incomplete frame is 0 until its header is whole. */
struct binary_parse {
    enum parse_status status;
    size_t size;
    enum binary_status error; /* BINARY_OK after PARSE_FATAL: close without a word */
};

/* Sets `request->echo` once there is a header. After PARSE_TOO_LARGE, `request` deletes the key. */
struct binary_parse binary_parse(struct request *request, struct slice input, size_t value_limit);
