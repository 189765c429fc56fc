#include "placement/hash.h"

#include <assert.h>
#include <endian.h>
#include <libhashkit-1.0/hashkit.h>
#include <openssl/sha.h>
#include <zlib.h>

/* For a key of usual length, a call into the shared library would cost as much as the hash. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/alloc.h"

#define FNV_32_START 0x811c9dc5U
#define FNV_32_PRIME 0x01000193U
/* The low half of 64-bit FNV depends only on the low halves of its constants. */
#define FNV_64_START 0x84222325U
#define FNV_64_PRIME 0x000001b3U

#define REPLACEMENT_CHARACTER 0xfffdU

static uint32_t unsigned_byte(struct slice bytes, size_t index)
{
    return (unsigned char)bytes.data[index];
}

/* Several originals widen a plain `char`, which is signed on x86 and unsigned on Arm. We give the
 * x86 answer everywhere, which is why those hashes do not come from libhashkit. */
static uint32_t signed_byte(struct slice bytes, size_t index)
{
    return (unsigned_byte(bytes, index) ^ 0x80U) - 0x80U;
}

uint32_t hash_crc32a(struct slice bytes)
{
    return (uint32_t)crc32_z(0, (const Bytef *)bytes.data, bytes.size);
}

uint32_t hash_crc32(struct slice bytes)
{
    return (hash_crc32a(bytes) >> 16) & 0x7fff;
}

/* CRC-16/XMODEM in twemproxy's 32-bit register, whose high half keeps what is shifted out. */
static uint32_t hash_crc16(struct slice bytes)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        /* The table entry for x^16 + x^12 + x^5 + 1, in closed form. */
        uint32_t index = ((hash >> 8) ^ unsigned_byte(bytes, i)) & 0xff;
        index ^= index >> 4;
        hash = (hash << 8) ^ (((index << 12) ^ (index << 5) ^ index) & 0xffff);
    }
    return hash;
}

static uint32_t fnv1(struct slice bytes, uint32_t hash, uint32_t prime)
{
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash * prime) ^ signed_byte(bytes, i);
    return hash;
}

static uint32_t fnv1a(struct slice bytes, uint32_t hash, uint32_t prime)
{
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ signed_byte(bytes, i)) * prime;
    return hash;
}

static uint32_t hash_fnv1_32(struct slice bytes)
{
    return fnv1(bytes, FNV_32_START, FNV_32_PRIME);
}

static uint32_t hash_fnv1a_32(struct slice bytes)
{
    return fnv1a(bytes, FNV_32_START, FNV_32_PRIME);
}

static uint32_t hash_fnv1_64(struct slice bytes)
{
    return fnv1(bytes, FNV_64_START, FNV_64_PRIME);
}

static uint32_t hash_fnv1a_64(struct slice bytes)
{
    return fnv1a(bytes, FNV_64_START, FNV_64_PRIME);
}

static uint32_t hash_one_at_a_time(struct slice bytes)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        hash += signed_byte(bytes, i);
        hash += hash << 10;
        hash ^= hash >> 6;
    }
    hash += hash << 3;
    hash ^= hash >> 11;
    return hash + (hash << 15);
}

static uint32_t little_endian_16(struct slice bytes, size_t index)
{
    return unsigned_byte(bytes, index) | unsigned_byte(bytes, index + 1) << 8;
}

/* SuperFastHash as twemproxy has it: it starts from 0, and only one of its tails is signed. */
static uint32_t hash_hsieh(struct slice bytes)
{
    uint32_t hash = 0;
    for (; bytes.size >= 4; bytes = slice_after(bytes, 4)) {
        hash += little_endian_16(bytes, 0);
        hash ^= (hash << 16) ^ (little_endian_16(bytes, 2) << 11);
        hash += hash >> 11;
    }
    if (bytes.size == 3) {
        hash += little_endian_16(bytes, 0);
        hash ^= (hash << 16) ^ (signed_byte(bytes, 2) << 18);
        hash += hash >> 11;
    } else if (bytes.size == 2) {
        hash += little_endian_16(bytes, 0);
        hash ^= hash << 11;
        hash += hash >> 17;
    } else if (bytes.size == 1) {
        hash += unsigned_byte(bytes, 0);
        hash ^= hash << 10;
        hash += hash >> 1;
    }
    hash ^= hash << 3;
    hash += hash >> 5;
    hash ^= hash << 4;
    hash += hash >> 17;
    hash ^= hash << 25;
    return hash + (hash >> 6);
}

uint32_t hash_md5(struct slice bytes)
{
    return libhashkit_md5(bytes.data, bytes.size);
}

void hash_md5_words(struct slice bytes, uint32_t words[4])
{
    libhashkit_md5_signature((const unsigned char *)bytes.data, bytes.size, (unsigned char *)words);
    for (size_t i = 0; i < 4; i++)
        words[i] = le32toh(words[i]);
}

uint32_t hash_sha1(struct slice bytes)
{
    uint32_t words[SHA_DIGEST_LENGTH / sizeof(uint32_t)];
    must(SHA1((const unsigned char *)bytes.data, bytes.size, (unsigned char *)words));
    return be32toh(words[0]);
}

static uint32_t hash_murmur(struct slice bytes)
{
    return libhashkit_murmur(bytes.data, bytes.size);
}

static uint32_t hash_murmur3(struct slice bytes)
{
    return libhashkit_murmur3(bytes.data, bytes.size);
}

static uint32_t hash_jenkins(struct slice bytes)
{
    return libhashkit_jenkins(bytes.data, bytes.size);
}

static uint32_t hash_xxh3(struct slice bytes)
{
    return (uint32_t)XXH3_64bits(bytes.data, bytes.size);
}

uint64_t hash_xxh3_seeded(struct slice bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

uint32_t hash_xxh3_high(struct slice bytes)
{
    return (uint32_t)(XXH3_64bits(bytes.data, bytes.size) >> 32);
}

/* libunistring refuses surrogates and overlong forms, and so would place such keys elsewhere. */
uint32_t hash_next_code_point(struct slice *rest)
{
    struct slice sequence = *rest;
    uint32_t lead = unsigned_byte(sequence, 0);
    *rest = slice_after(sequence, 1);
    if (lead < 0x80)
        return lead;

    size_t size = 2 + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
    if (lead < 0xc2 || lead > 0xf4 || size > sequence.size)
        return REPLACEMENT_CHARACTER;
    uint32_t code_point = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((unsigned_byte(sequence, i) & 0xc0) != 0x80)
            return REPLACEMENT_CHARACTER;
        code_point = code_point << 6 | (unsigned_byte(sequence, i) & 0x3f);
    }
    *rest = slice_after(sequence, size);
    return code_point;
}

/* Java's String.hashCode, which works on UTF-16 code units. */
uint32_t hash_java_string(struct slice bytes)
{
    uint32_t hash = 0;
    while (bytes.size > 0) {
        uint32_t unit = hash_next_code_point(&bytes);
        if (unit > 0xffff) {
            hash = hash * 31 + 0xd800 + ((unit - 0x10000) >> 10);
            unit = 0xdc00 + (unit & 0x3ff);
        }
        hash = hash * 31 + unit;
    }
    return hash;
}

static const struct {
    const char *name;
    hash_function *function;
} hashes[HASH_COUNT] = {
    [HASH_CRC32A] = {"crc32a", hash_crc32a},
    [HASH_CRC32] = {"crc32", hash_crc32},
    [HASH_CRC16] = {"crc16", hash_crc16},
    [HASH_MD5] = {"md5", hash_md5},
    [HASH_FNV1_32] = {"fnv1_32", hash_fnv1_32},
    [HASH_FNV1A_32] = {"fnv1a_32", hash_fnv1a_32},
    [HASH_FNV1_64] = {"fnv1_64", hash_fnv1_64},
    [HASH_FNV1A_64] = {"fnv1a_64", hash_fnv1a_64},
    [HASH_ONE_AT_A_TIME] = {"one_at_a_time", hash_one_at_a_time},
    [HASH_HSIEH] = {"hsieh", hash_hsieh},
    [HASH_MURMUR] = {"murmur", hash_murmur},
    [HASH_MURMUR3] = {"murmur3", hash_murmur3},
    [HASH_JENKINS] = {"jenkins", hash_jenkins},
    [HASH_XXH3] = {"xxh3", hash_xxh3},
    [HASH_JAVA_STRING] = {"java_string", hash_java_string},
};

const char *hash_name(size_t id)
{
    return id < HASH_COUNT ? hashes[id].name : NULL;
}

hash_function *hash_get(enum hash_id id)
{
    assert(id < HASH_COUNT);
    return hashes[id].function;
}
