/* The requests that servers have seen, or that clients have made. A plain read may be shared,
 * repeated or answered from a copy, and a `gat` may be shared, so reads are kept apart. It shares
 * no code with src/client. */
#pragma once

#include "model.h"

/* Starts zeroed. The arrays are of hashes. */
struct tally {
    uint64_t all;       /* the sum of model_digest */
    uint64_t others;    /* the same, without the reads */
    struct bytes reads; /* one for each key read, with the number of its writes until then */
    struct bytes writes;
};

/* The keys that both clients use. Their reads and writes may meet in any order. */
#define TALLY_COMMON_KEYS "a b c d e f g h mine"

void tally_add(struct tally *tally, const struct model_request *request);
void tally_fini(struct tally *tally);

/* What the proxy says that it has done. */
struct tally_excuses {
    uint64_t shared; /* keys */
    bool may_repeat;
    bool may_copy;
};

/* Every request but a read has reached a server exactly once. A read has reached one between
 * the same two writes of its key, and no other read has. Without an excuse, that too was once. */
void tally_check(struct tally *seen, struct tally *asked, struct tally_excuses excuses);
