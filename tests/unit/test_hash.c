#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <libhashkit-1.0/hashkit.h>
#include <limits.h>
#include <stdlib.h>

#include "placement/hash.h"

static void every_hash_gives_the_answers_of_its_original(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t of_digits;
        uint32_t of_accented;
    } answers[HASH_COUNT] = {
        {"crc32a", 0xcbf43926, 0x22562704},        {"crc32", 0x00004bf4, 0x00002256},
        {"crc16", 0x869031c3, 0x53cc8503},         {"md5", 0x94e7f925, 0x937e5faf},
        {"fnv1_32", 0x24148816, 0xcd022fc0},       {"fnv1a_32", 0xbb86b11c, 0xfa6aed1e},
        {"fnv1_64", 0x2bf916d6, 0x4cf84260},       {"fnv1a_64", 0x23c6cdfc, 0xd25464de},
        {"one_at_a_time", 0xc66b58c5, 0xfa6c11dc}, {"hsieh", 0xe4fc1670, 0x38a55c3d},
        {"murmur", 0xb7760690, 0xbdcef38e},        {"murmur3", 0x36ae260f, 0xa7a85c55},
        {"jenkins", 0x19777af6, 0xdf947a13},       {"xxh3", 0x67a17dff, 0xb27bb6e5},
        {"java_string", 0x90b21035, 0x122b8870},
    };
    for (enum hash_id id = 0; id < HASH_COUNT; id++) {
        assert_string_equal(hash_name(id), answers[id].name);
        assert_int_equal(hash_get(id)(SLICE("123456789")), answers[id].of_digits);
        assert_int_equal(hash_get(id)(SLICE("user:café")), answers[id].of_accented);
    }
    assert_null(hash_name(HASH_COUNT));
    assert_int_equal(hash_xxh3_high(SLICE("123456789")), 0x72dcb18b);
}

static void hsieh_signs_the_last_byte_only_in_a_tail_of_three(void **state)
{
    (void)state;
    assert_int_equal(hash_get(HASH_HSIEH)(SLICE("abcé")), 0x4009c827);
    assert_int_equal(hash_get(HASH_HSIEH)(SLICE("aé")), 0x7449062e);
    assert_int_equal(hash_get(HASH_HSIEH)(SLICE("abé")), 0xc5be90e6);
}

static void java_string_hashes_utf16_units(void **state)
{
    (void)state;
    hash_function *hash = hash_get(HASH_JAVA_STRING);
    assert_int_equal(hash(SLICE("€")), 0x20ac);
    assert_int_equal(hash(SLICE("🔑")), 0xd83d * 31 + 0xdd11);
    assert_int_equal(hash(SLICE("\xffz")), 0xfffd * 31 + 'z');
    assert_int_equal(hash(SLICE("z\xe2")), 'z' * 31 + 0xfffd);
}

/* Where `char` is unsigned, libhashkit is the one that differs on bytes past ASCII. */
static void our_own_hashes_agree_with_libhashkit(void **state)
{
    (void)state;
    static const struct {
        enum hash_id ours;
        uint32_t (*theirs)(const char *key, size_t size);
    } pairs[] = {
        {HASH_CRC32, libhashkit_crc32},       {HASH_FNV1_32, libhashkit_fnv1_32},
        {HASH_FNV1A_32, libhashkit_fnv1a_32}, {HASH_FNV1_64, libhashkit_fnv1_64},
        {HASH_FNV1A_64, libhashkit_fnv1a_64}, {HASH_ONE_AT_A_TIME, libhashkit_one_at_a_time},
    };
    unsigned seed = 1;
    char key[250];
    for (size_t size = 1; size <= sizeof key; size++) {
        for (size_t i = 0; i < size; i++)
            key[i] = (char)(rand_r(&seed) % (CHAR_MIN < 0 ? 256 : 128));
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            assert_int_equal(hash_get(pairs[i].ours)((struct slice){key, size}),
                             pairs[i].theirs(key, size));
    }
}

/* A key lies anywhere in a client's buffer, with other bytes on both sides. */
static void no_hash_depends_on_alignment_or_neighbouring_bytes(void **state)
{
    (void)state;
    const struct slice text = SLICE("clé:0123456789:ünïcode:🔑");
    for (enum hash_id id = 0; id < HASH_COUNT; id++) {
        for (size_t size = 1; size <= text.size; size++) {
            struct slice key = {text.data, size};
            for (size_t offset = 0; offset < 8; offset++) {
                _Alignas(8) char buffer[64];
                memset(buffer, 0xa5, sizeof buffer);
                put_slice(buffer + offset, key);
                assert_int_equal(hash_get(id)((struct slice){buffer + offset, size}),
                                 hash_get(id)(key));
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_hash_gives_the_answers_of_its_original),
        cmocka_unit_test(hsieh_signs_the_last_byte_only_in_a_tail_of_three),
        cmocka_unit_test(java_string_hashes_utf16_units),
        cmocka_unit_test(our_own_hashes_agree_with_libhashkit),
        cmocka_unit_test(no_hash_depends_on_alignment_or_neighbouring_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
