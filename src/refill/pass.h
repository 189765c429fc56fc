/* Lists one server, and fills the zones with those of its keys that belong on a server under
 * refill.
 *
 * The keys stay where they are, so a second listing would begin with the same ones. Each listing
 * therefore takes one range of hashes, as wide as a batch holds. The control thread only. */
#pragma once

#include "background/job.h"
#include "background/listing.h"
#include "refill/members.h"

struct rooms;

enum pass_result {
    PASS_DONE,
    PASS_GOES_ON, /* pass_start takes the next range */
    PASS_BUSY,    /* the server's crawler has another job */
    PASS_FAILED,  /* pass_start tries the range again */
};

struct pass {
    /* Its user sets these. */
    const struct members *members;
    uint64_t claim; /* of the members to refill */
    void (*on_end)(struct pass *pass, enum pass_result result);

    /* Keys so far, which only its user resets. */
    uint64_t filled;
    uint64_t without_room;
    int64_t progress_at;

    struct router *router;
    struct rooms *rooms;
    struct listing listing;
    struct job job;
    struct server *source; /* retained, or NULL */
    int endpoint;
    uint64_t outages; /* of the source, when the range was listed */
    enum listing_result listed;
    uint64_t low;
    uint64_t high;
};

void pass_init(struct pass *pass, struct router *router);
/* After the router has stopped. */
void pass_fini(struct pass *pass);

/* Goes on where it stopped, if that was on the same server and `is_afresh` is false. */
void pass_start(struct pass *pass, int endpoint, bool is_afresh);
/* A snapshot has settled. */
void pass_review(struct pass *pass);
/* How much of its server it has done, from 0 to 1. */
double pass_progress(const struct pass *pass);
