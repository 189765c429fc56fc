/* The frames and commands of memcached's binary protocol. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "protocol/verb.h"

#define BINARY_REQUEST_MAGIC 0x80
#define BINARY_RESPONSE_MAGIC 0x81

/* As on the wire: numbers are big-endian. The body is extras, then a key, then a value. */
struct binary_header {
    uint8_t magic;
    uint8_t opcode;
    uint16_t key_size;
    uint8_t extras_size;
    uint8_t data_type;
    uint16_t status;
    uint32_t body_size;
    uint32_t opaque;
    uint64_t cas;
};
_Static_assert(sizeof(struct binary_header) == 24, "a header has no padding");

enum binary_status {
    BINARY_OK = 0x00,
    BINARY_NOT_FOUND = 0x01,
    BINARY_EXISTS = 0x02,
    BINARY_TOO_LARGE = 0x03,
    BINARY_INVALID = 0x04,
    BINARY_NOT_STORED = 0x05,
    BINARY_NOT_A_NUMBER = 0x06,
    BINARY_FORBIDDEN = 0x20,
    BINARY_UNKNOWN = 0x81,
    BINARY_NO_MEMORY = 0x82,
    BINARY_NOT_SUPPORTED = 0x83,
    BINARY_TEMPORARY_FAILURE = 0x86,
};

/* Commands of one family have frames of one shape. */
enum binary_family {
    FAMILY_UNKNOWN,
    FAMILY_GET,
    FAMILY_GAT,
    FAMILY_TOUCH,
    FAMILY_STORE,
    FAMILY_EXTEND,
    FAMILY_DELETE,
    FAMILY_COUNT,
    FAMILY_FLUSH,
    FAMILY_STAT,
    FAMILY_BARE,
    FAMILY_SASL_LIST,
    FAMILY_SASL_STEP,
};

struct binary_command {
    enum binary_family family;
    enum verb_id verb; /* the text command that means the same */
    bool is_quiet;     /* a read hides its miss, and any other its success */
    bool shows_key;
};

/* By opcode. */
extern const struct binary_command binary_commands[UINT8_MAX + 1];

static inline bool binary_is_read(const struct binary_command *command)
{
    return command->family == FAMILY_GET || command->family == FAMILY_GAT;
}

/* What a response repeats of its request. */
struct binary_echo {
    uint32_t opaque;
    uint8_t opcode;
    bool is_binary; /* false for a text request, and then the rest means nothing */
};

static inline bool binary_is_sasl(struct binary_echo echo)
{
    enum binary_family family = binary_commands[echo.opcode].family;
    return family == FAMILY_SASL_LIST || family == FAMILY_SASL_STEP;
}

/* A multi-get is a run of these, and then any other command. */
static inline bool binary_is_quiet_read(struct binary_echo echo)
{
    const struct binary_command *command = &binary_commands[echo.opcode];
    return command->is_quiet && binary_is_read(command);
}
