/* One server of one zone, and what the proxies tell each other about it through items on servers.
 *
 * Its own server has its mark; see fill_mark.h. A proxy that has stale keys there says so in a
 * notice, which it renews on one server of each other zone. The control thread only. */
#pragma once

#include "backend/call.h"
#include "config/config.h"
#include "refill/fill_mark.h"
#include "server/standing.h"

struct snapshot;

#define MEMBER_KEY_SIZE 40

/* What a refill wants of its mark. The member sets it back once that is done, or cannot be. */
enum member_wish {
    WISH_NONE,
    WISH_CLAIM,
    WISH_FINISH,
};

struct member {
    struct router *router;
    struct task *news; /* run when it has learnt something */
    struct server *server;
    int endpoint;
    unsigned pool;   /* its zone, in the router's snapshot */
    char *pool_name; /* these two outlast that */
    char *title;
    uint64_t lineage;
    uint32_t placement; /* for its mark; it lags while a handover is bringing it keys */
    int64_t created_at;
    int64_t left_at;     /* when it left its zone, or 0 */
    int64_t warns_until; /* its zone has been removed, and other proxies may still read it */

    enum standing standing;
    struct fill_mark mark;
    int64_t mark_read_at; /* when that read was sent, or 0 */
    int64_t notices_read_at;
    bool has_had_mark;
    bool is_found_at_start;
    bool is_adopted; /* it counts as complete, and gets a mark if it has none */
    bool needs_top_up;
    bool has_failed_handover; /* it may have had keys that their new servers did not get */
    uint64_t keys_given_up;   /* by its server, as last seen */
    bool was_told_unread;     /* for the log */
    bool is_in_debt;          /* this proxy has stale keys there */

    enum member_wish wish;
    struct fill_mark wanted; /* the claim, or what replaces it */
    uint64_t claim;          /* its number */
    bool has_claim;
    int64_t refused_at; /* when the server last had no room for its mark, or 0 */

    /* This module's own. */
    char mark_key[MEMBER_KEY_SIZE];
    char notice_key[MEMBER_KEY_SIZE];
    struct call call;
    bool is_calling;
    int64_t mark_sent_at;
    int64_t mark_due;
    int64_t written_at;
    int64_t flush_due; /* as its mark has it */
    unsigned rereads;
    bool owes_forgetting;
    uint64_t outages;
    uint64_t purges;
    uint64_t missed_writes;
    int64_t was_out_at;
    struct notice_call {
        struct call call;
        struct member *member;
    } notices[CONFIG_ZONES_MAX], farewell;
    unsigned notice_calls;
    int64_t notices_sent_at;
    int64_t notices_due;
    bool has_posted;
    int64_t noticed_at[STANDING_COUNT];
    bool is_dropped;
};

/* Retains the server of `endpoint`, which is number `index` of `pool` in `snapshot`. */
struct member *member_new(struct router *router, struct task *news, const struct snapshot *snapshot,
                          unsigned pool, size_t index);
/* It is freed once its calls have ended. */
void member_drop(struct member *member);
/* Whether two stand for the same server in the same zone. */
bool member_equal(const struct member *a, const struct member *b);

/* Whether the refill with that number has it. */
static inline bool member_is_claimed(const struct member *member, uint64_t claim)
{
    return member->wish == WISH_CLAIM && member->has_claim && member->claim == claim;
}

/* Whether its mark has been read, and nothing else has to be done about it. */
bool member_can_be_claimed(const struct member *member);
/* Whether its mark, as last read, still holds, and whether that says it lacks keys. */
bool member_is_known(const struct member *member);
bool member_lacks_keys(const struct member *member);
/* Why it is not complete, to follow "it is not read: ". */
const char *member_explain(const struct member *member);

/* Sends what is due, and sets `standing`. */
void member_attend(struct member *member);
uint32_t member_hash_placement(const struct config_pool *zone);
void member_place(struct member *member, uint32_t placement);
/* It has left a pool that goes on without it, so no proxy that starts later may trust its mark. */
void member_delete_mark(struct member *member);
/* Makes its reads due. */
void member_hurry(struct member *member);
