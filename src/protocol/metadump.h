/* Reads the lines with which memcached lists its keys. No I/O. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/slice.h"

/* `metadump all` leaves out keys that are being read. While the reader of this one is slow, the
 * server may stop serving others: read at full speed, or hang up. */
#define METADUMP_REQUEST "lru_crawler metadump hash\r\n"

/* No line from memcached is longer. */
#define METADUMP_LINE_MAX 4096
#define METADUMP_KEY_MAX 250
#define METADUMP_NEVER (-1)

enum metadump_line {
    METADUMP_ITEM,
    METADUMP_END,       /* the list is complete, and may have been empty */
    METADUMP_BUSY,      /* the crawler has another job; ask again later */
    METADUMP_REFUSED,   /* an error, whose line says why */
    METADUMP_MALFORMED, /* no line of a metadump */
};

struct metadump_item {
    char key[METADUMP_KEY_MAX]; /* decoded; a binary key may hold any byte */
    size_t key_size;
    int64_t expires; /* Unix time by the server's clock, or METADUMP_NEVER */
};

/* `line` may have its LF or CRLF. `item` means something only after METADUMP_ITEM. */
enum metadump_line metadump_parse(struct slice line, struct metadump_item *item);

static inline struct slice metadump_key(const struct metadump_item *item)
{
    return (struct slice){item->key, item->key_size};
}
