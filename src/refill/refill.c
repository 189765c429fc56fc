/*   IDLE --> CLAIMING_FIRST --> CLAIMING --> CHOOSING --> PASSING --+
 *     ^            |                           |  ^                 |
 *     +------------+---------------------------+  +-----------------+
 *       another proxy has it      every source is listed, or none can be */
#include "refill/refill.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/plural.h"
#include "copies/agreement.h"
#include "refill/pass.h"
#include "refill/sources.h"
#include "server/server.h"

/* With no progress for this long, it stops waiting for a source. */
#define PATIENCE (30 * SECOND)
#define PAUSE (250 * MILLISECOND)
#define PAUSE_REFUSED (5 * SECOND)

enum state {
    IDLE,
    CLAIMING_FIRST,
    CLAIMING,
    CHOOSING,
    PASSING,
};

struct refill {
    struct router *router;
    const struct members *members;
    struct task *news;
    enum state state;
    struct pass pass; /* it has the number of the claim */
    struct source_survey survey;
    uint8_t *listed; /* see struct source_question */
    size_t listed_count;
    uint64_t fingerprint;
    uint64_t reviewed; /* the number of a snapshot */
    bool is_afresh;
    int64_t began;
    int64_t due;
    struct refill_totals totals; /* without the pass's keys */
};

static const struct snapshot *snapshot_of(const struct refill *refill)
{
    return refill->router->current;
}

static int64_t now_of(const struct refill *refill)
{
    return loop_now(refill->router->loop);
}

static unsigned first_zone_of(const struct refill *refill, const struct member *member)
{
    return config_first_zone(snapshot_of(refill)->config, member->pool);
}

static struct source_question ask_for(const struct refill *refill, const struct member *member)
{
    unsigned first = first_zone_of(refill, member);
    return (struct source_question){.snapshot = snapshot_of(refill),
                                    .members = refill->members,
                                    .first = first,
                                    .target_zones = 1U << (member->pool - first)};
}

/* Claiming */

static bool is_due(const struct refill *refill, const struct member *member)
{
    const struct config_pool *zone = &snapshot_of(refill)->config->pools[member->pool];
    int64_t now = now_of(refill);
    enum fill_state state = member->mark.state;
    if ((state != FILL_NONE && state != FILL_DUE && state != FILL_GAP) ||
        !member_can_be_claimed(member) ||
        (member->refused_at != 0 && now < member->refused_at + PAUSE_REFUSED))
        return false;
    /* Until then, some proxies may not be writing to it. */
    if (!member->has_had_mark && now < member->created_at + zone->rollout)
        return false;
    struct source_question question = ask_for(refill, member);
    return state != FILL_GAP || !sources_survey(&question).missing;
}

static bool is_pool_claimed(const struct refill *refill, unsigned first)
{
    bool is_claimed = false;
    MEMBERS_EACH (refill->members, member)
        is_claimed |= first_zone_of(refill, member) == first && !member->server->is_out &&
                      fill_mark_is_claim(member->mark);
    return is_claimed;
}

static void wish(struct refill *refill, struct member *member, enum member_wish wish,
                 struct fill_mark wanted)
{
    member->wish = wish;
    member->wanted = wanted;
    member->claim = refill->pass.claim;
    member->has_claim &= wish == WISH_FINISH;
    member_hurry(member);
    loop_defer(refill->router->loop, PHASE_CLIENTS, refill->news);
}

static void claim(struct refill *refill, struct member *member)
{
    wish(refill, member, WISH_CLAIM,
         (struct fill_mark){.state = FILL_FILLING, .number = refill->pass.claim});
}

/* Proxies list a pool's servers in the same order, but number them differently. */
static enum state idle(struct refill *refill)
{
    if (!agreement_lets_lead(refill->router))
        return IDLE;
    struct member *first = NULL;
    unsigned busy = UINT_MAX;
    MEMBERS_EACH (refill->members, member) {
        unsigned pool = first_zone_of(refill, member);
        if (pool == busy || (first && pool != first_zone_of(refill, first)) ||
            !is_due(refill, member))
            continue;
        if (!first && is_pool_claimed(refill, pool))
            busy = pool;
        else if (!first || strcmp(member->notice_key, first->notice_key) < 0)
            first = member;
    }
    if (!first)
        return IDLE;
    refill->pass.claim = ((uint64_t)arc4random() << 31 ^ arc4random()) | 1;
    claim(refill, first);
    return CLAIMING_FIRST;
}

static bool is_claiming(const struct refill *refill)
{
    bool is_pending = false;
    MEMBERS_EACH (refill->members, member)
        is_pending |= member->wish == WISH_CLAIM && !member->has_claim;
    return is_pending;
}

/* Any one of them, or NULL. */
static const struct member *find_target(const struct refill *refill)
{
    MEMBERS_EACH (refill->members, member) {
        if (member_is_claimed(member, refill->pass.claim))
            return member;
    }
    return NULL;
}

static enum state claiming_first(struct refill *refill)
{
    const struct member *target = find_target(refill);
    if (!target)
        return is_claiming(refill) ? CLAIMING_FIRST : IDLE;
    MEMBERS_EACH (refill->members, member) {
        if (first_zone_of(refill, member) != first_zone_of(refill, target))
            continue;
        member_hurry(member);
        if (is_due(refill, member))
            claim(refill, member);
    }
    return CLAIMING;
}

static enum state claiming(struct refill *refill)
{
    if (is_claiming(refill))
        return CLAIMING;
    MEMBERS_EACH (refill->members, member) {
        if (member_is_claimed(member, refill->pass.claim))
            LOG_LIMITED(LOG_INFO, "pool %s: refilling server %s", member->title,
                        member->server->name);
    }
    pass_review(&refill->pass);
    refill->totals = refill_totals(refill);
    refill->pass.filled = refill->pass.without_room = 0;
    refill->began = refill->pass.progress_at = now_of(refill);
    refill->fingerprint = 0;
    refill->due = 0;
    return CHOOSING;
}

/* Listing the sources */

static void survey(struct refill *refill, const struct member *target)
{
    struct source_question question = ask_for(refill, target);
    uint64_t fingerprint = sources_fingerprint(snapshot_of(refill), question.first);
    refill->is_afresh |= fingerprint != refill->fingerprint;
    if (fingerprint != refill->fingerprint)
        refill->listed_count = 0;
    refill->fingerprint = fingerprint;
    while (refill->listed_count < snapshot_of(refill)->endpoint_count)
        refill->listed = must_grow(refill->listed, refill->listed_count++, sizeof *refill->listed);
    MEMBERS_EACH (refill->members, member) {
        if (member_is_claimed(member, refill->pass.claim))
            question.target_zones |= 1U << (member->pool - question.first);
    }
    question.claim = refill->pass.claim;
    question.listed = refill->listed;
    refill->survey = sources_survey(&question);
}

/* `missing` is a source that could not be listed, or NULL. */
static enum state finish(struct refill *refill, const char *missing, const char *cause)
{
    const struct pass *pass = &refill->pass;
    const char *pool = find_target(refill)->pool_name;
    struct fill_mark mark = {.state = missing ? FILL_GAP : FILL_COMPLETE,
                             .number =
                                 missing || pass->without_room > 0 ? (uint64_t)time(NULL) : 0};
    unsigned count = 0;
    MEMBERS_EACH (refill->members, member) {
        if (member_is_claimed(member, pass->claim)) {
            wish(refill, member, WISH_FINISH, mark);
            count++;
        }
    }
    refill->totals.refills += count;
    refill->totals.gaps += missing ? count : 0;
    log_line(LOG_INFO, "pool %s: refilled %u server%s with %" PRIu64 " keys in %.1fs", pool, count,
             plural(count), pass->filled, (double)(now_of(refill) - refill->began) / SECOND);
    if (missing)
        log_line(
            LOG_WARNING,
            "pool %s: the refill has a gap, as server %s %s; its keys have one copy fewer until "
            "they are written again",
            pool, missing, cause);
    if (pass->without_room > 0)
        log_line(LOG_WARNING,
                 "pool %s: the refill left out %" PRIu64 " keys for lack of room; give every zone "
                 "the same memory and the same -I",
                 pool, pass->without_room);
    return IDLE;
}

static enum state choosing(struct refill *refill)
{
    const struct member *target = find_target(refill);
    if (!target)
        return IDLE;
    survey(refill, target);
    const struct source_survey *found = &refill->survey;
    bool has_waited = now_of(refill) - refill->pass.progress_at > PATIENCE;
    if (found->next == SERVER_MAP_NO_ENDPOINT)
        return found->may_come && !has_waited ? CHOOSING
                                              : finish(refill, found->missing, found->cause);
    if (now_of(refill) < refill->due)
        return CHOOSING;
    if (has_waited && refill->due != 0)
        return finish(refill, snapshot_of(refill)->endpoints[found->next].server->name,
                      "fails to list or to give its keys");
    pass_start(&refill->pass, found->next, refill->is_afresh);
    refill->is_afresh = false;
    return PASSING;
}

static void on_pass_end(struct pass *pass, enum pass_result result)
{
    struct refill *refill = CONTAINER_OF(pass, struct refill, pass);
    if (result == PASS_DONE)
        refill->listed[pass->endpoint] |= (uint8_t)refill->survey.round;
    /* Somebody else's listing ends in time, and a range may have run long before it first failed.
     */
    if (result == PASS_BUSY || (result == PASS_FAILED && refill->due == 0))
        pass->progress_at = now_of(refill);
    refill->due = result >= PASS_BUSY ? now_of(refill) + PAUSE : 0;
    refill->state = CHOOSING;
    loop_defer(refill->router->loop, PHASE_CLIENTS, refill->news);
}

static enum state passing(struct refill *refill)
{
    double done = refill->survey.done + pass_progress(&refill->pass);
    MEMBERS_EACH (refill->members, member) {
        if (member_is_claimed(member, refill->pass.claim))
            member->wanted.progress = (uint64_t)(FILL_PROGRESS_MAX * done / refill->survey.total);
    }
    return PASSING;
}

void refill_review(struct refill *refill)
{
    static enum state (*const states[])(struct refill * refill) = {
        [IDLE] = idle,         [CLAIMING_FIRST] = claiming_first,
        [CLAIMING] = claiming, [CHOOSING] = choosing,
        [PASSING] = passing,
    };
    if (refill->reviewed != snapshot_of(refill)->number)
        pass_review(&refill->pass);
    refill->reviewed = snapshot_of(refill)->number;
    /* Its claims run out, and the next coordinator starts again. */
    MEMBERS_EACH (refill->members, member) {
        if (member->wish == WISH_CLAIM && !refill->router->group->agreement.leads)
            member->wish = WISH_NONE;
    }
    for (enum state next; (next = states[refill->state](refill)) != refill->state;)
        refill->state = next;
}

struct refill_totals refill_totals(const struct refill *refill)
{
    struct refill_totals totals = refill->totals;
    totals.keys += refill->pass.filled;
    totals.keys_without_room += refill->pass.without_room;
    return totals;
}

struct refill *refill_new(struct router *router, const struct members *members, struct task *news)
{
    struct refill *refill = must_calloc(1, sizeof *refill);
    refill->router = router;
    refill->members = members;
    refill->news = news;
    refill->reviewed = UINT64_MAX;
    refill->pass = (struct pass){.members = members, .on_end = on_pass_end};
    pass_init(&refill->pass, router);
    return refill;
}

void refill_free(struct refill *refill)
{
    pass_fini(&refill->pass);
    free(refill->listed);
    free(refill);
}
