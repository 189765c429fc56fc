/* The flags and base64 keys of meta requests, for request_parse. Any thread. */
#pragma once

#include "protocol/request.h"

/* The request's verb and key are set. Returns NULL or an error line. */
const char *meta_parse_flags(struct request *request, struct slice words);

/* Replaces the key by the bytes that memcached would decode it to. False if it would refuse. */
bool meta_decode_key(struct request *request);
