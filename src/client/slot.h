/* One request's place among a client's replies, and the wording of its reply in the client's own
 * terms. The worker's thread only.
 *
 *   AWAITED --- the reply comes ---> FILLED --- it is first in line ---> (sent and freed)
 *    ^ |  +-- a miss that may wait --> MISSED --> FILLED, or OUTDATED once the key is stored
 *    | v
 *    | SURPLUS --- the reply comes, and is dropped --+
 *    +------------- it is sent again --------------- DUE <--- FILLED, MISSED or OUTDATED
 *
 * A read that is taken back enters the lower row. */
#pragma once

#include "client/window.h"
#include "copies/pool_request.h"
#include "protocol/binary_write.h"
#include "protocol/key_echo.h"
#include "protocol/reply.h"

#define REPLY_SERVER_FAILED "SERVER_ERROR server unavailable\r\n"
#define REPLY_DENIED "CLIENT_ERROR access denied\r\n"

enum slot_state {
    SLOT_AWAITED,
    SLOT_FILLED,
    SLOT_MISSED,
    SLOT_OUTDATED,
    SLOT_SURPLUS,
    SLOT_DUE,
};

/* It is its queue's to free. */
struct slot {
    struct pool_request request; /* finishing it fills the slot */
    struct slot *next;
    struct reply_queue *queue;
    struct block *early; /* its reply, while earlier ones are awaited */
    const char *verdict; /* if set, sent whatever the server says */
    int64_t since;       /* when the client's request began */
    unsigned hidden;     /* the reply kinds that are not sent */
    unsigned expected;   /* see window_enter */
    unsigned written;    /* the size of the request's value */
    struct binary_echo echo;
    unsigned short size;
    uint8_t state;       /* enum slot_state */
    uint8_t reservation; /* enum reservation */
    bool is_repeatable;
    bool is_speculative;
    bool is_held;  /* the proxy has answered it from a copy of its own */
    bool is_plain; /* the client gets the server's bytes as they are */
    bool shows_cas;
    bool is_in_get;      /* its reply is one part of a multi-get's */
    bool ends_get;       /* END follows its reply */
    bool is_get_refused; /* an error does, in its place */
    bool is_get_denied;  /* or this one, of the user's rights */
    bool is_stripped; /* the request's key is only the end of the client's, which starts `text` */
    bool fails_silently;
    bool has_mark; /* these two are for key_watch.c */
    bool may_store;
    /* These are of a meta command. */
    bool asks_meta; /* its miss is EN */
    bool base64;
    bool is_own_wording;
    uint8_t opaque_size;  /* of the client's own flag, which follows the key in `text` */
    uint8_t letter_count; /* of the flags, whose letters follow that */
    char text[];
};

/* For the part of a reply that the proxy words itself. */
#define SLOT_HEAD_MAX                                                                              \
    (REPLY_LINE_MAX + META_TOKEN_MAX + NUMBER_DIGITS_MAX + KEY_ECHO_MAX + BINARY_WRITE_MAX)

/* How much `text` a request needs. */
size_t slot_text_size(const struct request *request);
/* Keeps what the reply's wording depends on. Returns the slot's copy of the key. */
struct slice slot_describe(struct slot *slot, const struct request *request);
/* Servers are to see only the last `size` bytes of its key. The client gets the whole key back. */
void slot_strip_key(struct slot *slot, size_t size);
/* Its request is then not counted. */
void slot_set_verdict(struct slot *slot, const char *verdict);
/* The read that a repeatable slot is for, with its key as servers store it. */
void slot_recall(const struct slot *slot, struct request *request);

/* What the client gets for `reply`, which is NULL if the call failed: `head`, which is in `room`
 * and often empty, and then the result. */
struct slice slot_word(const struct slot *slot, const struct reply *reply, char room[SLOT_HEAD_MAX],
                       struct slice *head);
/* What follows that at the end of a get. */
struct slice slot_trailer(const struct slot *slot);

/* Whether the client can use what it has had once this is sent. A quiet `mg` hides its miss. */
static inline bool slot_ends_reply(const struct slot *slot)
{
    return slot->ends_get || !(slot->is_in_get || (slot->hidden & REPLY_BIT(REPLY_EN)));
}
