/* The calls that a batch makes: how each is worded, and what its reply says of a zone. They add to
 * the batch's `pending`, and the last to end runs its `resume`. The router's thread only. */
#pragma once

#include "zones/batch_state.h"

enum batch_step_id {
    STEP_LOOK, /* each zone says whether it has the item, and its CAS number */
    STEP_LOOK_AT_LEADER,
    STEP_LOOK_AT_SOURCE,
    STEP_LOOK_AT_FOLLOWERS,
    STEP_FETCH,     /* the item, from the source if there is one, and otherwise from the leader */
    STEP_GIVE_BACK, /* the right to refill a stale item, which that fetch has won */
    STEP_RESTORE,   /* the leader adds the source's item */
    STEP_UNDO,
    STEP_CLEAR, /* the followers delete the item */
    STEP_COPY,  /* each follower that is not current gets the leader's result */
};

void batch_prepare_part(struct zone_part *part);
void batch_ask(struct zone_batch *batch, enum batch_step_id step);
/* Sends its writes to the leader, and behind them a fetch, if a follower needs the result. */
void batch_send_writes(struct zone_batch *batch);
/* Withdraws the calls that wait to be sent. */
void batch_stop_waiting(struct zone_batch *batch);

/* A set of the item that was fetched. Returns false if it cannot be copied. */
bool batch_describe_item(const struct zone_part *to, struct request *request);
void batch_note_refusal(struct zone_part *part, const struct reply *reply);
