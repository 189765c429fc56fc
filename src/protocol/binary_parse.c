#include "protocol/binary_parse.h"

#include <endian.h>

/* The most that key, value and client flags may weigh in a memcached with the default `-I`. */
#define ITEM_USUAL_MAX 1048517
/* In place of a counter's lifetime: do not create it. */
#define NO_INITIAL_VALUE UINT32_MAX

enum presence {
    ABSENT,
    OPTIONAL,
    REQUIRED
};

static const struct shape {
    uint8_t extras_size;
    bool may_lack_extras;
    bool takes_value;
    enum presence key;
} shapes[] = {
    [FAMILY_GET] = {.key = REQUIRED},
    [FAMILY_GAT] = {.extras_size = 4, .key = REQUIRED},
    [FAMILY_TOUCH] = {.extras_size = 4, .key = REQUIRED},
    [FAMILY_STORE] = {.extras_size = 8, .key = REQUIRED, .takes_value = true},
    [FAMILY_EXTEND] = {.key = REQUIRED, .takes_value = true},
    [FAMILY_DELETE] = {.key = REQUIRED},
    [FAMILY_COUNT] = {.extras_size = 20, .key = REQUIRED},
    [FAMILY_FLUSH] = {.extras_size = 4, .may_lack_extras = true},
    [FAMILY_STAT] = {.key = OPTIONAL},
    [FAMILY_BARE] = {.key = ABSENT},
    [FAMILY_SASL_LIST] = {.key = ABSENT},
    [FAMILY_SASL_STEP] = {.key = REQUIRED, .takes_value = true},
};

struct frame {
    const struct binary_command *command;
    struct slice extras;
    struct slice key;
    struct slice value;
    uint64_t cas;
};

static uint32_t read_32(const char *from)
{
    uint32_t number = 0;
    memcpy(&number, from, sizeof number);
    return be32toh(number);
}

static uint64_t read_64(const char *from)
{
    return (uint64_t)read_32(from) << 32 | read_32(from + 4);
}

/* It is unsigned here, and would turn negative in a text request. */
static int32_t read_lifetime(const char *from)
{
    uint32_t lifetime = read_32(from);
    return lifetime > INT32_MAX ? INT32_MAX : (int32_t)lifetime;
}

/* `gets` and `gats` are batched with their neighbours, and never take the right to refill a stale
 * item, as `mg` does. But they cannot name every key, or leave the value out. */
static void translate_read(struct request *request, const struct frame *frame)
{
    bool is_touch = frame->command->family == FAMILY_TOUCH;
    int32_t lifetime = frame->extras.size > 0 ? read_lifetime(frame->extras.data) : 0;
    if (!is_touch && !request_needs_base64(frame->key)) {
        request_init(request, &verbs[frame->command->verb], frame->key);
        request->exptime = lifetime;
        return;
    }
    request_init_meta(request, VERB_MG, frame->key, is_touch ? "fc" : "fcv");
    if (frame->extras.size > 0)
        request_add_lifetime(request, 'T', lifetime);
}

/* A server that finds an `ms` too large removes the old value, which only a set should do. The
 * classic commands leave it, but return no CAS number, so they are kept for values at risk. */
static bool is_safer_as_classic(const struct frame *frame, uint32_t flags)
{
    size_t size = frame->key.size + frame->value.size + (flags != 0 ? sizeof flags : 0);
    return size > ITEM_USUAL_MAX && frame->command->verb != VERB_SET &&
           !request_needs_base64(frame->key) &&
           (frame->cas == 0 || frame->command->family == FAMILY_STORE);
}

static void translate_store(struct request *request, const struct frame *frame)
{
    static const struct slice modes[VERB_COUNT] = {
        [VERB_SET] = SLICE_INIT("S"),     [VERB_ADD] = SLICE_INIT("E"),
        [VERB_REPLACE] = SLICE_INIT("R"), [VERB_APPEND] = SLICE_INIT("A"),
        [VERB_PREPEND] = SLICE_INIT("P"),
    };
    bool is_whole = frame->command->family == FAMILY_STORE;
    /* With a CAS number, set, add and replace are all one command. */
    bool is_swap = is_whole && frame->cas != 0;
    uint32_t flags = is_whole ? read_32(frame->extras.data) : 0;
    int32_t lifetime = is_whole ? read_lifetime(frame->extras.data + 4) : 0;
    if (is_safer_as_classic(frame, flags)) {
        request_init(request, &verbs[is_swap ? VERB_CAS : frame->command->verb], frame->key);
        request->client_flags = flags;
        request->exptime = lifetime;
        request->number = frame->cas;
    } else {
        request_init_meta(request, VERB_MS, frame->key, "c");
        request_add_text(request, 'M', modes[is_swap ? VERB_SET : frame->command->verb]);
        request_add_number(request, 'F', flags);
        request_add_lifetime(request, 'T', lifetime);
    }
    request->value = frame->value;
}

static void translate_count(struct request *request, const struct frame *frame)
{
    const char *extras = frame->extras.data;
    request_init_meta(request, VERB_MA, frame->key, "cv");
    request_add_text(request, 'M', frame->command->verb == VERB_INCR ? SLICE("I") : SLICE("D"));
    request_add_number(request, 'D', read_64(extras));
    if (read_32(extras + 16) != NO_INITIAL_VALUE) {
        request_add_number(request, 'J', read_64(extras + 8));
        request_add_lifetime(request, 'N', read_lifetime(extras + 16));
    }
}

static void translate(struct request *request, const struct frame *frame)
{
    switch (frame->command->family) {
    case FAMILY_GET:
    case FAMILY_GAT:
    case FAMILY_TOUCH:
        translate_read(request, frame);
        return;
    case FAMILY_STORE:
    case FAMILY_EXTEND:
        translate_store(request, frame);
        break;
    case FAMILY_COUNT:
        translate_count(request, frame);
        break;
    case FAMILY_DELETE:
        request_init_meta(request, VERB_MD, frame->key, "");
        break;
    default:
        request_init(request, &verbs[frame->command->verb], frame->key);
        request->exptime = frame->extras.size > 0 ? read_lifetime(frame->extras.data) : 0;
        return;
    }
    if (frame->cas != 0 && request->verb->syntax == SYNTAX_META)
        request_add_number(request, 'C', frame->cas);
}

static bool has_its_shape(const struct frame *frame)
{
    const struct shape *shape = &shapes[frame->command->family];
    return (frame->extras.size == shape->extras_size ||
            (frame->extras.size == 0 && shape->may_lack_extras)) &&
           shape->key != (frame->key.size > 0 ? ABSENT : REQUIRED) &&
           (frame->value.size == 0 || shape->takes_value);
}

/* Takes a frame of which only the sizes are known, and all of the input. */
static struct binary_parse parse_body(struct request *request, struct frame *frame,
                                      struct slice input, size_t value_limit)
{
    enum binary_family family = frame->command->family;
    size_t before_value = sizeof(struct binary_header) + frame->extras.size + frame->key.size;
    size_t size = before_value + frame->value.size;
    if (frame->key.size > KEY_SIZE_MAX || (family != FAMILY_UNKNOWN && !has_its_shape(frame)))
        return (struct binary_parse){PARSE_FATAL, 0, BINARY_INVALID};
    if (family == FAMILY_UNKNOWN || family == FAMILY_SASL_LIST || family == FAMILY_SASL_STEP)
        return (struct binary_parse){PARSE_REFUSED, size, BINARY_UNKNOWN};

    bool is_too_large = frame->value.size > value_limit;
    if (input.size < before_value)
        return (struct binary_parse){.size = is_too_large ? before_value : size};
    frame->extras.data = input.data + sizeof(struct binary_header);
    frame->key.data = frame->extras.data + frame->extras.size;
    frame->value.data = input.data + before_value;
    if (!request_can_name(frame->key))
        return (struct binary_parse){PARSE_REFUSED, size, BINARY_INVALID};
    if (is_too_large) {
        request_init_delete(request, frame->key);
        return (struct binary_parse){PARSE_TOO_LARGE, size, BINARY_TOO_LARGE};
    }
    if (input.size < size)
        return (struct binary_parse){.size = size};
    translate(request, frame);
    return (struct binary_parse){.status = PARSE_READY, .size = size};
}

struct binary_parse binary_parse(struct request *request, struct slice input, size_t value_limit)
{
    struct binary_header header;
    if (input.size > 0 && (uint8_t)input.data[0] != BINARY_REQUEST_MAGIC)
        return (struct binary_parse){.status = PARSE_FATAL};
    if (input.size < sizeof header)
        return (struct binary_parse){.status = PARSE_INCOMPLETE};
    memcpy(&header, input.data, sizeof header);
    struct frame frame = {
        .command = &binary_commands[header.opcode],
        .extras.size = header.extras_size,
        .key.size = be16toh(header.key_size),
        .cas = be64toh(header.cas),
    };
    struct binary_parse parse = {PARSE_FATAL, 0, BINARY_UNKNOWN};
    if (frame.extras.size + frame.key.size <= be32toh(header.body_size)) {
        frame.value.size = be32toh(header.body_size) - frame.extras.size - frame.key.size;
        parse = parse_body(request, &frame, input, value_limit);
    }
    request->echo = (struct binary_echo){header.opaque, header.opcode, .is_binary = true};
    return parse;
}
