/* Prints a request for a server, afresh from its fields and without `noreply` or `q`, so that it
 * draws exactly one reply. Any thread. */
#pragma once

#include "protocol/request.h"

/* Room for any line written here. */
#define REQUEST_WRITE_MAX (KEY_SIZE_MAX + 80 + META_FLAGS_MAX * (META_TOKEN_MAX + 1))

/* Writes the line without its CRLF, and returns its end. Under SYNTAX_KEYS the request has one key,
 * and more may be added to the line. Unless `tag` is 0, it is sent as the opaque of a meta request,
 * in place of the client's. See cas.h for `cas_offset`. */
char *request_write_line(char *to, const struct request *request, unsigned tag,
                         uint64_t cas_offset);

/* Writes the whole line with which a server would say that the key of an `mg` or `me` is missing,
 * and returns its end. */
char *request_write_miss(char *to, const struct request *request);
