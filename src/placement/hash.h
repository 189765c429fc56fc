/* The hash functions that memcached clients and proxies place keys with. Each gives the same
 * answer on x86 and Arm. Any thread. */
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

/* For schemes whose hash is fixed. */
uint32_t hash_crc32a(struct slice bytes);
uint32_t hash_crc32(struct slice bytes);
uint32_t hash_md5(struct slice bytes);
uint32_t hash_java_string(struct slice bytes);
/* The high half of XXH3. */
uint32_t hash_xxh3_high(struct slice bytes);
uint64_t hash_xxh3_seeded(struct slice bytes, uint64_t seed);

/* For points only, since libcrypto allocates. */

/* The whole digest, as little-endian words. */
void hash_md5_words(struct slice bytes, uint32_t words[4]);
/* The first four bytes of the digest, big-endian. */
uint32_t hash_sha1(struct slice bytes);

/* Takes one UTF-8 sequence off `rest`, or one byte that starts none, which counts as U+FFFD. */
uint32_t hash_next_code_point(struct slice *rest);
