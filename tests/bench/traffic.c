#include "traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

#define REQUESTS_PER_SET 11
#define KEY_SIZE 20
/* Room for any line about one key. */
#define LINE_SIZE_MAX 64

/* The parts of a reply that each hit has, in order. */
enum hit_part {
    HIT_LINE,
    HIT_VALUE,
    HIT_END,
    HIT_PART_COUNT,
};

struct item {
    char key[KEY_SIZE + 1];
    uint32_t flags;
    struct slice value;
    size_t hit_line_size;
    char hit_line[LINE_SIZE_MAX];
};

struct traffic {
    const struct workload *workload;
    struct item *items;
    char *noise; /* values are overlapping stretches of this, which keeps them in the CPU's cache */
    unsigned filled;
    uint64_t mixed;
    unsigned short seed[3];
};

static void item_init(struct item *item, uint32_t number, struct slice value)
{
    /* Multiplying by an odd number keeps keys distinct, and makes neighbours differ throughout, so
     * that a weak hash spreads them over the servers as evenly as a strong one. */
    uint64_t scattered = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    snprintf(item->key, sizeof(item->key), "key:%016" PRIx64, scattered);
    item->flags = number;
    item->value = value;
    item->hit_line_size =
        (size_t)snprintf(item->hit_line, sizeof(item->hit_line), "VALUE %s %" PRIu32 " %zu\r\n",
                         item->key, item->flags, value.size);
}

struct traffic *traffic_new(const struct workload *workload)
{
    size_t noise_size = (size_t)workload->value_size + workload->key_count;
    struct traffic *traffic = must_calloc(1, sizeof(*traffic));
    traffic->workload = workload;
    traffic->noise = must_calloc(noise_size, 1);
    for (size_t i = 0; i < noise_size; i++)
        traffic->noise[i] = (char)(nrand48(traffic->seed) >> 16);
    traffic->items = must_calloc(workload->key_count, sizeof(struct item));
    for (unsigned i = 0; i < workload->key_count; i++)
        item_init(&traffic->items[i], i, (struct slice){traffic->noise + i, workload->value_size});
    return traffic;
}

void traffic_free(struct traffic *traffic)
{
    free(traffic->items);
    free(traffic->noise);
    free(traffic);
}

bool traffic_next_fill(struct traffic *traffic, struct request *request)
{
    if (traffic->filled == traffic->workload->key_count)
        return false;
    *request = (struct request){true, &traffic->items[traffic->filled++], 1};
    return true;
}

bool traffic_next_mixed(struct traffic *traffic, struct request *request)
{
    bool is_set = ++traffic->mixed % REQUESTS_PER_SET == 0;
    unsigned count = is_set ? 1 : traffic->workload->keys_per_get;
    long first = nrand48(traffic->seed) % (traffic->workload->key_count - count + 1);
    *request = (struct request){is_set, &traffic->items[first], count};
    return true;
}

size_t request_size_max(const struct workload *workload)
{
    return (size_t)workload->keys_per_get * LINE_SIZE_MAX + workload->value_size;
}

static struct slice item_key(const struct item *item)
{
    return (struct slice){item->key, KEY_SIZE};
}

static char *put_set(char *to, const struct item *item)
{
    to = put_slice(to, SLICE("set "));
    to = put_slice(to, item_key(item));
    to = put_slice(to, SLICE(" "));
    to = put_number(to, item->flags);
    to = put_slice(to, SLICE(" 0 "));
    to = put_number(to, item->value.size);
    to = put_slice(to, SLICE("\r\n"));
    to = put_slice(to, item->value);
    return put_slice(to, SLICE("\r\n"));
}

char *request_put(char *to, const struct request *request)
{
    if (request->is_set)
        return put_set(to, request->items);
    to = put_slice(to, SLICE("get"));
    for (unsigned i = 0; i < request->count; i++) {
        to = put_slice(to, SLICE(" "));
        to = put_slice(to, item_key(&request->items[i]));
    }
    return put_slice(to, SLICE("\r\n"));
}

struct slice request_reply_part(const struct request *request, unsigned part)
{
    unsigned closing_part = request->is_set ? 0 : request->count * HIT_PART_COUNT;
    if (part > closing_part)
        return SLICE("");
    if (part == closing_part)
        return request->is_set ? SLICE("STORED\r\n") : SLICE("END\r\n");

    const struct item *item = &request->items[part / HIT_PART_COUNT];
    switch (part % HIT_PART_COUNT) {
    case HIT_LINE:
        return (struct slice){item->hit_line, item->hit_line_size};
    case HIT_VALUE:
        return item->value;
    default:
        return SLICE("\r\n");
    }
}

struct slice request_reply_key(const struct request *request, unsigned part)
{
    unsigned hit = part / HIT_PART_COUNT;
    return item_key(&request->items[hit < request->count ? hit : request->count - 1]);
}
