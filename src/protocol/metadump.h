/* Reads the lines with which memcached lists its keys. No I/O. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/slice.h"

/* `metadump all` leaves out keys that are being read. While the reader of this one is slow, the
 * server may stop serving others: read at full speed, and see metadump_can_hang_up. */
#define METADUMP_REQUEST "lru_crawler metadump hash\r\n"

/* No line from memcached is longer. */
#define METADUMP_LINE_MAX 4096
#define METADUMP_KEY_MAX 250
/* A crawler may be silent for this long while it walks empty buckets. */
#define METADUMP_PATIENCE (15 * SECOND)

enum metadump_line {
    METADUMP_ITEM,
    METADUMP_BEGIN,     /* memcached 1.6.43 and later send it first; any line may follow */
    METADUMP_END,       /* the list is complete, and may have been empty */
    METADUMP_BUSY,      /* the crawler has another job; ask again later */
    METADUMP_CROWDED,   /* the server is at its connection limit; ask again later */
    METADUMP_REFUSED,   /* an error, whose line says why */
    METADUMP_MALFORMED, /* no line of a metadump */
};

struct metadump_item {
    char key[METADUMP_KEY_MAX]; /* decoded; a binary key may hold any byte */
    size_t key_size;
    /* Each of the rest is 0 or false if the line lacks it. */
    int64_t last_access; /* Unix time by the server's clock */
    uint64_t cas;
    bool was_fetched;
    unsigned slab_class;
    size_t size; /* of the whole item in the server's memory, key and header included */
};

/* `line` may have its LF or CRLF. `item` means something only after METADUMP_ITEM. */
enum metadump_line metadump_parse(struct slice line, struct metadump_item *item);

/* Whether a reader may close its connection before the end of a dump. `version` is the word that
 * follows VERSION in the server's reply.
 *
 * Before 1.6.26, memcached crashes if the write that makes room for END is the first to find the
 * connection closed. A reader cannot tell which write that is, so it must read on to END. */
bool metadump_can_hang_up(struct slice version);

static inline struct slice metadump_key(const struct metadump_item *item)
{
    return (struct slice){item->key, item->key_size};
}
