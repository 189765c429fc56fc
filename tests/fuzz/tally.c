#include "tally.h"

#include <stdlib.h>
#include <xxhash.h>

static bool lists(struct slice words, struct slice word)
{
    while (words.size > 0) {
        if (slice_equal(slice_next_word(&words), word))
            return true;
    }
    return false;
}

static bool is_plain_read(const struct model_request *request)
{
    for (struct slice flags = request->flags; flags.size > 0;) {
        if (!strchr("bcfkOstuv", slice_next_word(&flags).data[0]))
            return false;
    }
    return model_is(request, "get") || model_is(request, "gets") || model_is(request, "mg");
}

static size_t count_of(const struct bytes *array)
{
    return array->size / sizeof(uint64_t);
}

static uint64_t *hashes_of(const struct bytes *array)
{
    return (void *)array->data;
}

static void append(struct bytes *array, uint64_t hash)
{
    bytes_add(array, (struct slice){(const char *)&hash, sizeof hash});
}

void tally_add(struct tally *tally, const struct model_request *request)
{
    bool touches = model_is(request, "gat") || model_is(request, "gats");
    bool is_read = touches || is_plain_read(request);
    bool is_write = !is_read && !model_is(request, "mg") && !model_is(request, "me");
    bool is_base64 = lists(request->flags, SLICE("b"));
    tally->all += model_digest(request);
    tally->others += is_read ? 0 : model_digest(request);
    for (struct slice keys = request->keys; keys.size > 0;) {
        struct slice key = slice_next_word(&keys);
        uint64_t hash = XXH64(key.data, key.size, is_base64);
        uint64_t writes = 0;
        for (size_t i = 0; is_read && i < count_of(&tally->writes); i++)
            writes += hashes_of(&tally->writes)[i] == hash;
        if (is_read)
            append(&tally->reads, 2 * (hash + writes) + touches);
        else if (is_write && !lists(SLICE(TALLY_COMMON_KEYS), key))
            append(&tally->writes, hash);
    }
}

void tally_fini(struct tally *tally)
{
    bytes_fini(&tally->reads);
    bytes_fini(&tally->writes);
}

static int compare(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first;
    uint64_t b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* Moves `*at` past the copies of `hash`, and returns how many there were. */
static size_t take_run(const struct bytes *sorted, size_t *at, uint64_t hash)
{
    size_t start = *at;
    while (*at < count_of(sorted) && hashes_of(sorted)[*at] == hash)
        ++*at;
    return *at - start;
}

void tally_check(struct tally *seen, struct tally *asked, struct tally_excuses excuses)
{
    size_t seen_count = count_of(&seen->reads);
    size_t asked_count = count_of(&asked->reads);
    bool is_counted = !excuses.may_repeat && !excuses.may_copy;
    CHECK(seen->others == asked->others);
    CHECK(!is_counted || excuses.shared > 0 || seen->all == asked->all);
    CHECK(!is_counted || seen_count + excuses.shared == asked_count);
    CHECK(excuses.may_copy || seen_count + excuses.shared >= asked_count);
    CHECK((seen_count == 0) == (asked_count == 0));
    if (asked_count == 0)
        return;
    qsort(seen->reads.data, seen_count, sizeof(uint64_t), compare);
    qsort(asked->reads.data, asked_count, sizeof(uint64_t), compare);
    size_t seen_at = 0;
    for (size_t asked_at = 0; asked_at < asked_count;) {
        uint64_t hash = hashes_of(&asked->reads)[asked_at];
        size_t times_asked = take_run(&asked->reads, &asked_at, hash);
        size_t times_seen = take_run(&seen->reads, &seen_at, hash);
        bool touches = hash % 2 == 1;
        CHECK(times_seen > 0 && (times_seen <= times_asked || (!is_counted && !touches)));
    }
    CHECK(seen_at == seen_count);
}
