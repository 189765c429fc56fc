/* What a request does to its item. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct request;

/* A longer lifetime is a Unix time. */
#define LIFETIME_RELATIVE_MAX 2592000

enum effect {
    EFFECT_NONE,
    EFFECT_TOUCH,     /* it may change the lifetime */
    EFFECT_UPDATE,    /* it may change the value, depending on what is there */
    EFFECT_OVERWRITE, /* it replaces or removes the value, whatever is there */
};

static inline bool effect_is_write(enum effect effect)
{
    return effect >= EFFECT_UPDATE;
}

enum effect effect_of(const struct request *request);

/* Whether it is a read that may be sent again, as long as only one reply is used. */
bool effect_is_repeatable(const struct request *request);

/* Whether it can leave an item where there was none. */
bool effect_creates(const struct request *request);
/* Whether it stores only where there is no item. */
bool effect_is_add(const struct request *request);
/* Makes it do the same to an item that is there, and nothing otherwise. An add becomes a comparison
 * that fails or, on a server without CAS, an empty append. Its reply to a hit is then not the
 * add's. */
void effect_forbid_creation(struct request *request, bool has_cas);

/* The Unix time at which a lifetime that starts now ends. For 0, that is now. */
int64_t effect_expiry(int32_t lifetime);

/* Cuts every lifetime that the request gives, or leaves unlimited, to `seconds`. */
void effect_limit_lifetime(struct request *request, int32_t seconds);
