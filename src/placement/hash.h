/* The hash functions that memcached clients and proxies place keys with. Each gives the same
 * answer on x86 and Arm, and none allocates. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

enum hash_id {
    HASH_CRC32A,
    HASH_CRC32,
    HASH_CRC16,
    HASH_MD5,
    HASH_FNV1_32,
    HASH_FNV1A_32,
    HASH_FNV1_64,
    HASH_FNV1A_64,
    HASH_ONE_AT_A_TIME,
    HASH_HSIEH,
    HASH_MURMUR,
    HASH_MURMUR3,
    HASH_JENKINS,
    HASH_XXH3,
    HASH_JAVA_STRING,
    HASH_COUNT,
};

typedef uint32_t hash_function(struct slice bytes);

/* The name in a configuration of an `enum hash_id`, or NULL past the last. */
const char *hash_name(size_t id);
/* Of a 64-bit hash, this gives the low half. */
hash_function *hash_get(enum hash_id id);

/* The high half of XXH3. */
uint32_t hash_xxh3_high(struct slice bytes);
