/* Starts one client's requests, whichever protocol they came in. The host's thread only. */
#pragma once

#include "client/host.h"
#include "client/login.h"
#include "zones/zone_read.h"

struct session {
    struct client_host *host;
    struct reply_queue replies;
    struct zone_caller caller;
    struct task resume; /* in a list of waiters while a request has to wait */

    size_t skip;      /* input to pass over: a request that has started, or a refused value */
    size_t wanted;    /* the size of the request at the front, if it is known and unfinished */
    bool is_flushing; /* a flush may wait for locks, and the next request must not overtake it */
    bool is_in_multi_get; /* the binary frame at the front came together with a quiet get before it
                           */
    bool is_get_refused;  /* the server of some key cannot take the current get */
    bool is_get_denied;   /* the user may not have some key of it */
    int64_t get_started;
    struct login login;
    struct miss_wait *miss_wait; /* or NULL */
};

enum step {
    STEP_DONE,
    STEP_NEEDS_INPUT,
    STEP_HELD, /* nothing has started; offer the same request again */
    STEP_ENDED,
};

/* Sends a request with one key to the key's pool, and sets its `is_speculative`. See struct slot
 * for the last two arguments. No read may have been taken back. */
enum step session_send(struct session *session, struct request *request, bool ends_get,
                       const char *verdict);
/* Sends the reads that were taken back again, in order, as far as it may. */
void session_repeat(struct session *session);
/* Prepares for a key that comes next, so that routing it need not wait for memory. */
void session_expect(const struct session *session, struct slice key);
/* Sends a flush_all to every server, once the client's earlier requests have finished. */
enum step session_flush(struct session *session, const struct request *request);
/* Writes the reply to `stats`. False while earlier requests, which it should count, are under way.
 */
bool session_stats(struct session *session, struct slice group, char text[STATS_SIZE_MAX]);

const struct config *session_config(const struct session *session);
/* Counts and logs that the client is being closed, with its address and `reason`. */
void session_complain(const struct session *session, enum refusal refusal, const char *reason);
