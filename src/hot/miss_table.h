/* Which keys have just missed, and who is expected to store each, for `miss_wait`. The client that
 * is given a key's first miss is its filler. The table has a fixed size and knows keys only by
 * their hashes, so it may forget one or mix two up. That costs a wait or a recomputation, and never
 * changes a reply. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* One client. Only the table uses the fields, under its lock. */
struct miss_reader {
    struct list fills;    /* of the keys that it is the filler of */
    struct miss *awaited; /* or NULL */
};

/* A read that has missed. The times are by clock_now. */
struct missed_read {
    uint64_t hash;
    int64_t since;    /* when the client's request began */
    int64_t asked_at; /* when the read was last sent */
    int64_t wait;     /* the setting */
    bool is_final;    /* the client gets the miss if it passes, and may so become the filler */
};

enum miss_verdict {
    MISS_PASSES,      /* the client gets it */
    MISS_WAITS,       /* ask again at `*until`, or when miss_table_note_store has returned true */
    MISS_IS_OUTDATED, /* the key has been stored since, or the wait is over, so read it again */
};

struct miss_table *miss_table_new(void);
void miss_table_free(struct miss_table *table);

static inline void miss_reader_init(struct miss_reader *reader)
{
    list_init(&reader->fills);
    reader->awaited = NULL;
}
/* It must not be waiting. Others go on waiting for its keys, since it may store them on another
 * connection. */
void miss_table_leave(struct miss_table *table, struct miss_reader *reader);

enum miss_verdict miss_table_judge(struct miss_table *table, struct miss_reader *reader,
                                   const struct missed_read *read, int64_t now, int64_t *until);
void miss_table_stop_waiting(struct miss_table *table, struct miss_reader *reader);
/* Returns true if somebody waits for the key. */
bool miss_table_note_store(struct miss_table *table, uint64_t hash);
