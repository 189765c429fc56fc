#include "traffic.h"

#include <endian.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/binary.h"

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

enum binary_hit_part {
    BINARY_HIT_HEADER,
    BINARY_HIT_CAS,
    BINARY_HIT_FLAGS_AND_KEY,
    BINARY_HIT_VALUE,
    BINARY_HIT_PART_COUNT,
};

enum opcode {
    OPCODE_SET = 0x01,
    OPCODE_NOOP = 0x0a,
    OPCODE_GETKQ = 0x0d,
};

#define BEFORE_CAS offsetof(struct binary_header, cas)

struct item {
    const struct workload *workload;
    bool is_stored;
    char key[KEY_SIZE + 1];
    uint32_t flags;
    struct slice value;
    size_t hit_line_size;
    char hit_line[LINE_SIZE_MAX]; /* or all of a binary hit that comes before the value */
};

struct traffic {
    const struct workload *workload;
    struct item *items;
    char *noise; /* values are overlapping stretches of this, which keeps them in the CPU's cache */
    unsigned filled;
    uint64_t mixed;
    unsigned short seed[3];
};

static struct slice item_key(const struct item *item)
{
    return (struct slice){item->key, KEY_SIZE};
}

/* Writes a binary frame as far as its key. The extras, if any, are the item's flags and zeros. */
static char *put_frame(char *to, uint8_t magic, enum opcode opcode, const struct item *item,
                       uint8_t extras_size)
{
    const uint32_t extras[] = {htobe32(item->flags), 0};
    size_t value_size = extras_size > 0 ? item->value.size : 0;
    const struct binary_header header = {
        .magic = magic,
        .opcode = opcode,
        .key_size = htobe16(KEY_SIZE),
        .extras_size = extras_size,
        .body_size = htobe32((uint32_t)(extras_size + KEY_SIZE + value_size)),
    };
    to = put_slice(to, (struct slice){(const char *)&header, sizeof(header)});
    to = put_slice(to, (struct slice){(const char *)extras, extras_size});
    return put_slice(to, item_key(item));
}

/* Most values are small, and most bytes are in large ones. Steps of the golden ratio give the few
 * hottest keys a fair sample of the sizes. */
static size_t value_size(const struct workload *workload, uint32_t number)
{
    double share = fmod((number + 1) * 0.6180339887, 1);
    double span = (double)workload->value_size_max / workload->value_size_min;
    return (size_t)(workload->value_size_min * pow(span, share * share));
}

static char *put_hit_line(char *to, const struct item *item)
{
    switch (item->workload->dialect) {
    case DIALECT_BINARY:
        return put_frame(to, BINARY_RESPONSE_MAGIC, OPCODE_GETKQ, item, 4);
    case DIALECT_META:
        return to + snprintf(to, LINE_SIZE_MAX, "VA %zu f%" PRIu32 " O%" PRIu32 "\r\n",
                             item->value.size, item->flags, item->flags);
    default:
        return to + snprintf(to, LINE_SIZE_MAX, "VALUE %.*s %" PRIu32 " %zu\r\n", KEY_SIZE,
                             item->key, item->flags, item->value.size);
    }
}

static void item_init(struct item *item, const struct traffic *traffic, uint32_t number)
{
    const struct workload *workload = traffic->workload;
    item->workload = workload;
    item->is_stored = workload->keys_per_miss == 0 || number % workload->keys_per_miss != 1;
    /* Multiplying by an odd number keeps keys distinct, and makes neighbours differ throughout, so
     * that a weak hash spreads them over the servers as evenly as a strong one. The servers outlive
     * a workload, so a key that misses is one that no workload stores. */
    uint64_t scattered = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    snprintf(item->key, sizeof(item->key), "%s:%016" PRIx64, item->is_stored ? "key" : "not",
             scattered);
    item->flags = number;
    item->value = (struct slice){traffic->noise + number, value_size(workload, number)};
    item->hit_line_size = (size_t)(put_hit_line(item->hit_line, item) - item->hit_line);
}

struct traffic *traffic_new(const struct workload *workload)
{
    size_t noise_size = (size_t)workload->value_size_max + workload->key_count;
    struct traffic *traffic = must_calloc(1, sizeof(*traffic));
    traffic->workload = workload;
    traffic->noise = must_calloc(noise_size, 1);
    for (size_t i = 0; i < noise_size; i++)
        traffic->noise[i] = (char)(nrand48(traffic->seed) >> 16);
    traffic->items = must_calloc(workload->key_count, sizeof(struct item));
    for (unsigned i = 0; i < workload->key_count; i++)
        item_init(&traffic->items[i], traffic, i);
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
    while (traffic->filled < traffic->workload->key_count) {
        *request = (struct request){true, &traffic->items[traffic->filled++], 1};
        if (request->items->is_stored)
            return true;
    }
    return false;
}

/* A number below `count`. */
static long pick(struct traffic *traffic, unsigned count)
{
    if (traffic->workload->is_skewed)
        return (long)pow(count + 1, erand48(traffic->seed)) - 1;
    return nrand48(traffic->seed) % count;
}

bool traffic_next_mixed(struct traffic *traffic, struct request *request)
{
    const struct workload *workload = traffic->workload;
    bool is_set =
        workload->dialect != DIALECT_META && ++traffic->mixed % workload->requests_per_set == 0;
    unsigned count = is_set ? 1 : workload->keys_per_get;
    do {
        long first = pick(traffic, workload->key_count - count + 1);
        *request = (struct request){is_set, &traffic->items[first], count};
    } while (is_set && !request->items->is_stored);
    return true;
}

size_t request_size_max(const struct workload *workload)
{
    size_t sets = 1 + workload->keys_per_get / workload->requests_per_set;
    return (size_t)workload->keys_per_get * LINE_SIZE_MAX + sets * workload->value_size_max;
}

static enum dialect request_dialect(const struct request *request)
{
    return request->items->workload->dialect;
}

/* Whether a meta pipeline writes this one of its items, where it reads the others. */
static bool is_quiet_set(const struct request *request, unsigned place)
{
    const struct item *item = &request->items[place];
    return request_dialect(request) == DIALECT_META && item->is_stored &&
           (place + 1) % item->workload->requests_per_set == 0;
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

static char *put_binary(char *to, const struct request *request)
{
    static const char noop[sizeof(struct binary_header)] = {(char)BINARY_REQUEST_MAGIC,
                                                            OPCODE_NOOP};
    if (request->is_set)
        return put_slice(put_frame(to, BINARY_REQUEST_MAGIC, OPCODE_SET, request->items, 8),
                         request->items->value);
    for (unsigned i = 0; i < request->count; i++)
        to = put_frame(to, BINARY_REQUEST_MAGIC, OPCODE_GETKQ, &request->items[i], 0);
    return put_slice(to, (struct slice){noop, sizeof(noop)});
}

/* An item's flags are its opaque too. */
static char *put_meta(char *to, const struct request *request)
{
    for (unsigned i = 0; i < request->count; i++) {
        const struct item *item = &request->items[i];
        bool is_set = is_quiet_set(request, i);
        to = put_slice(put_slice(to, is_set ? SLICE("ms ") : SLICE("mg ")), item_key(item));
        if (is_set) {
            to = put_number(put_slice(to, SLICE(" ")), item->value.size);
            to = put_number(put_slice(to, SLICE(" F")), item->flags);
        } else {
            to = put_slice(to, SLICE(" v f"));
        }
        to = put_number(put_slice(to, SLICE(" q O")), item->flags);
        to = put_slice(to, SLICE("\r\n"));
        if (is_set)
            to = put_slice(put_slice(to, item->value), SLICE("\r\n"));
    }
    return put_slice(to, SLICE("mn\r\n"));
}

char *request_put(char *to, const struct request *request)
{
    if (request_dialect(request) == DIALECT_BINARY)
        return put_binary(to, request);
    if (request->is_set)
        return put_set(to, request->items);
    if (request_dialect(request) == DIALECT_META)
        return put_meta(to, request);
    to = put_slice(to, SLICE("get"));
    for (unsigned i = 0; i < request->count; i++) {
        to = put_slice(to, SLICE(" "));
        to = put_slice(to, item_key(&request->items[i]));
    }
    return put_slice(to, SLICE("\r\n"));
}

static unsigned parts_per_hit(const struct request *request)
{
    return request_dialect(request) == DIALECT_BINARY ? BINARY_HIT_PART_COUNT : HIT_PART_COUNT;
}

unsigned request_reply_part_count(const struct request *request)
{
    unsigned closing_parts = request_dialect(request) == DIALECT_BINARY ? 2 : 1;
    return (request->is_set ? 0 : request->count * parts_per_hit(request)) + closing_parts;
}

static struct slice binary_reply_part(const struct request *request, unsigned part)
{
    static const char stored[BEFORE_CAS] = {(char)BINARY_RESPONSE_MAGIC, OPCODE_SET};
    static const char noop[BEFORE_CAS] = {(char)BINARY_RESPONSE_MAGIC, OPCODE_NOOP};
    const struct slice any_cas = {NULL, sizeof(uint64_t)};
    unsigned closing_part = request->is_set ? 0 : request->count * BINARY_HIT_PART_COUNT;
    if (part == closing_part)
        return (struct slice){request->is_set ? stored : noop, BEFORE_CAS};
    if (part > closing_part)
        return any_cas;

    const struct item *item = &request->items[part / BINARY_HIT_PART_COUNT];
    switch (part % BINARY_HIT_PART_COUNT) {
    case BINARY_HIT_HEADER:
        return (struct slice){item->hit_line, BEFORE_CAS};
    case BINARY_HIT_CAS:
        return any_cas;
    case BINARY_HIT_FLAGS_AND_KEY:
        return slice_after((struct slice){item->hit_line, item->hit_line_size},
                           sizeof(struct binary_header));
    default:
        return item->value;
    }
}

struct slice request_reply_part(const struct request *request, unsigned part)
{
    if (request_dialect(request) == DIALECT_BINARY)
        return binary_reply_part(request, part);
    if (request->is_set)
        return SLICE("STORED\r\n");
    if (part == request->count * HIT_PART_COUNT)
        return request_dialect(request) == DIALECT_META ? SLICE("MN\r\n") : SLICE("END\r\n");

    const struct item *item = &request->items[part / HIT_PART_COUNT];
    if (!item->is_stored || is_quiet_set(request, part / HIT_PART_COUNT))
        return SLICE("");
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
    unsigned hit = part / parts_per_hit(request);
    return item_key(&request->items[hit < request->count ? hit : request->count - 1]);
}
