/* What a client needs to go on under a new program: its socket, its login, its unparsed input and
 * its unsent output. Nothing else is carried, since it is packed only when no request of its is
 * under way.
 *
 * The next release reads what this one writes, so a change needs a new STATE_VERSION, unless it is
 * an optional field at the end of the head. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "protocol/login.h"

enum parcel_protocol {
    PARCEL_UNKNOWN, /* it has sent nothing */
    PARCEL_TEXT,
    PARCEL_BINARY,
    PARCEL_ENDED, /* it gets its output, and is then closed */
};

struct parcel {
    int socket;
    int listener;
    enum parcel_protocol protocol;
    size_t skip; /* what is still to come of a value that was refused */
    size_t input_size;
    size_t output_size;
    bool has_login;
    unsigned char login[LOGIN_DIGEST_SIZE];
    char bytes[]; /* the input, and then the output */
};

/* Writes all but `bytes`, which the caller writes next. The socket will stay open through exec. */
void parcel_write_head(FILE *out, const struct parcel *parcel);
/* NULL at the end. The caller frees it. */
struct parcel *parcel_read(FILE *in);
