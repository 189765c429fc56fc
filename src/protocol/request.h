/* A request as fields, whatever its form on the wire. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/slice.h"
#include "protocol/binary.h"
#include "protocol/verb.h"

#define KEY_SIZE_MAX 250
/* Base64 makes a longer key too long. */
#define BINARY_KEY_SIZE_MAX 186
#define META_FLAGS_MAX 16
/* Of a flag with its letter. This is memcached's limit on an opaque. */
#define META_TOKEN_MAX 32

enum meta_argument {
    META_NONE,
    META_TEXT,
    META_LIFETIME,
    META_NUMBER,
};

struct meta_flag {
    char letter;
    enum meta_argument argument;
    union {
        struct slice text;
        int32_t lifetime;
        uint64_t number;
    };
};

/* Its slices are borrowed from the input, or from `decoded_key`. */
struct request {
    const struct verb *verb;
    struct slice key;   /* under SYNTAX_KEYS, one or more with spaces between */
    struct slice value; /* if the verb sends one */
    uint64_t number;    /* a cas unique or a delta */
    uint32_t client_flags;
    int32_t exptime; /* or flush_all's delay */
    struct binary_echo echo;
    bool noreply;
    bool quiet;          /* the meta flag `q`, which is not among `flags` */
    bool base64;         /* the meta flag `b`, likewise; `key` holds the decoded bytes */
    bool is_own_wording; /* mcring chose the meta command, and reads a classic reply too */
    bool is_speculative; /* it is sent on the guess that its value is small */
    unsigned flag_count;
    struct meta_flag flags[META_FLAGS_MAX];
    char decoded_key[KEY_SIZE_MAX];
};

/* Sets every field that is read before it is written, and spares the cost of the arrays. */
static inline void request_init(struct request *request, const struct verb *verb, struct slice key)
{
    memset(request, 0, offsetof(struct request, flags));
    request->verb = verb;
    request->key = key;
}

/* NULL if the request lacks that meta flag. */
static inline const struct meta_flag *request_flag(const struct request *request, char letter)
{
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (request->flags[i].letter == letter)
            return &request->flags[i];
    }
    return NULL;
}

bool request_needs_base64(struct slice key);
/* Whether a request can carry this key. Only a server's binary clients can store one that it
 * cannot. */
bool request_can_name(struct slice key);

/* These start a request for a key of any bytes. `letters` are flags that take
 * no argument. */
void request_init_meta(struct request *request, enum verb_id verb, struct slice key,
                       const char *letters);
void request_init_delete(struct request *request, struct slice key);
/* With 0, which is every item's number while CAS is off, it deletes whatever is there. */
void request_init_delete_by_cas(struct request *request, struct slice key, uint64_t cas);
/* A read whose reply has the item's CAS number. */
void request_init_gets(struct request *request, struct slice key);

/* The same without its value, where the server allows. It does not count as a use of the item. */
void request_init_peek(struct request *request, struct slice key);

/* These add a meta flag, for which there must be room. */
void request_add_number(struct request *request, char letter, uint64_t number);
void request_add_lifetime(struct request *request, char letter, int32_t lifetime);
void request_add_text(struct request *request, char letter, struct slice text);

/* The copy borrows only from `room`, which has request_borrowed_size bytes. */
size_t request_borrowed_size(const struct request *request);
void request_copy(struct request *copy, char *room, const struct request *request);
