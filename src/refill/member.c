#include "refill/member.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "backend/backend.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "copies/router.h"
#include "protocol/reply.h"
#include "protocol/reserved.h"
#include "server/server.h"

#define PERIOD SECOND
/* While it is not complete. */
#define PERIOD_QUICK (100 * MILLISECOND)
/* Lifetimes are in seconds. A server that has been in no zone for this long needs a refill. */
#define MARK_LIFETIME 300
#define MARK_RENEWAL (60 * SECOND)
#define CLAIM_LIFETIME 6
#define CLAIM_RENEWAL SECOND
/* After this many seconds, most of the keys that a refill left out have been written again. */
#define GAP_MEMORY 3600
#define NOTICE_LIFETIME 3
#define NOTICE_RENEWAL (200 * MILLISECOND)
/* A proxy that has paid deletes the notice, and one that has not puts it back within this time. */
#define NOTICE_QUIET (700 * MILLISECOND)
/* A notice's value. This too is a stored format. */
#define NOTICE_OWED SLICE("owed")
#define NOTICE_STALE SLICE("stale")

static int64_t now_of(const struct member *member)
{
    return loop_now(member->router->loop);
}

/* A cluster's state does the work of notices. */
static bool is_shared(const struct member *member)
{
    return member->router->current->is_shared;
}

static bool is_up(const struct member *member)
{
    const struct snapshot *snapshot = member->router->current;
    return member->left_at == 0 && !snapshot->endpoints[member->endpoint].is_out &&
           !snapshot->endpoints[member->endpoint].is_pending && !member->server->is_out;
}

static bool submit(struct member *member, int endpoint, struct call *call,
                   const struct request *request)
{
    struct router *router = member->router;
    call->key = request->key;
    return !router->is_ending && backend_submit(router_backend(router, endpoint), call, request,
                                                router->current->endpoints[endpoint].timeout);
}

/* Returns false if the member has been dropped, and then may have been freed. */
static bool is_kept(struct member *member)
{
    if (!member->is_dropped) {
        loop_defer(member->router->loop, PHASE_CLIENTS, member->news);
        return true;
    }
    member_drop(member);
    return false;
}

/* Its mark: gets --> add, cas, touch or delete, if one is called for --> gets --> gets */

static void on_mark_written(struct call *call, const struct reply *reply)
{
    struct member *member = CONTAINER_OF(call, struct member, call);
    member->is_calling = false;
    if (!is_kept(member) || !reply)
        return;
    if (reply_is_error(reply)) {
        member->refused_at = now_of(member);
        member->wish = WISH_NONE;
        member->is_adopted = member->needs_top_up = false;
        LOG_LIMITED(LOG_WARNING,
                    "pool %s: server %s has no room for the item that says it is complete, so it "
                    "is not read; give it more memory, or let it evict",
                    member->title, member->server->name);
        return;
    }
    /* A full server soon evicts an item that has not been read twice. */
    member->rereads = 2;
    member->mark_due = 0;
}

static void change_mark(struct member *member, enum verb_id verb, struct fill_mark mark,
                        uint64_t cas)
{
    char text[FILL_MARK_SIZE_MAX];
    struct request request;
    request_init(&request, &verbs[verb], slice_of(member->mark_key));
    mark.placement = member->placement;
    mark.flush_due = (uint64_t)member->server->flush_due;
    request.value = fill_mark_format(text, mark);
    request.exptime = fill_mark_is_claim(mark) ? CLAIM_LIFETIME : MARK_LIFETIME;
    request.number = cas;
    member->written_at = now_of(member);
    member->call.finish = on_mark_written;
    member->is_calling = submit(member, member->endpoint, &member->call, &request);
}

static void write_mark(struct member *member, const struct reply *found, struct fill_mark mark)
{
    uint64_t cas = reply_cas(found);
    enum verb_id replacing = cas != 0 ? VERB_CAS : VERB_REPLACE;
    change_mark(member, found->kind == REPLY_VALUE ? replacing : VERB_ADD, mark, cas);
}

static void grant_wish(struct member *member, const struct reply *found)
{
    struct fill_mark mark = member->mark;
    bool is_ours = fill_mark_is_claim(mark) && mark.number == member->claim;
    bool is_free = !member->has_claim && !fill_mark_is_claim(mark) && mark.state != FILL_COMPLETE;
    member->has_claim = is_ours;
    if (!is_ours && (member->wish == WISH_FINISH || !is_free)) {
        member->wish = WISH_NONE;
        return;
    }
    if (member->wish == WISH_CLAIM)
        member->wanted.state = mark.state > FILL_FILLING ? FILL_TOPPING : FILL_FILLING;
    if (member->wish == WISH_FINISH || !is_ours ||
        now_of(member) - member->written_at >= CLAIM_RENEWAL)
        write_mark(member, found, member->wanted);
}

/* A copy of an item must not outlive a delayed flush_all, whichever proxy sent that. */
static void share_flush(struct member *member)
{
    struct server *server = member->server;
    int64_t marked = (int64_t)member->mark.flush_due;
    if (marked != member->flush_due && marked != 0)
        server->flush_due = marked;
    member->flush_due = marked;
}

static bool owes_word_of_flush(const struct member *member)
{
    int64_t due = member->server->flush_due;
    return due > time(NULL) && due != member->flush_due && member->mark.state >= FILL_DUE;
}

static void act_on_mark(struct member *member, const struct reply *found)
{
    struct fill_mark mark = member->mark;
    bool is_there = found->kind == REPLY_VALUE;
    bool is_for_other_keys = mark.state >= FILL_DUE && mark.placement != member->placement;
    bool is_renewal_due =
        member->written_at == 0 || now_of(member) - member->written_at > MARK_RENEWAL;
    /* No running proxy has seen that change, or is handing its keys over. */
    member->needs_top_up |= is_for_other_keys && !member->has_had_mark && member->is_found_at_start;
    member->has_had_mark |= is_there;
    member->is_adopted &= !is_there && !member->owes_forgetting;
    member->needs_top_up &= mark.state > FILL_FILLING && mark.state != FILL_DUE;
    if (member->owes_forgetting) {
        member->owes_forgetting =
            is_there || journal_summarise(member->server->journal).needs_purge;
        member->mark = (struct fill_mark){0};
        member->wish = WISH_NONE;
        if (is_there)
            change_mark(member, VERB_DELETE, member->mark, 0);
    } else if (member->needs_top_up) {
        write_mark(member, found, (struct fill_mark){.state = FILL_DUE});
    } else if (member->wish != WISH_NONE) {
        grant_wish(member, found);
    } else if (member->is_adopted || (mark.state >= FILL_GAP && mark.number != 0 &&
                                      time(NULL) - (int64_t)mark.number > GAP_MEMORY)) {
        write_mark(member, found, (struct fill_mark){.state = FILL_COMPLETE});
    } else if ((is_for_other_keys && is_renewal_due) || owes_word_of_flush(member)) {
        write_mark(member, found, mark);
    } else if (mark.state >= FILL_DUE && is_renewal_due) {
        change_mark(member, VERB_TOUCH, mark, 0);
    }
}

static void on_mark_read(struct call *call, const struct reply *reply)
{
    struct member *member = CONTAINER_OF(call, struct member, call);
    member->is_calling = false;
    if (!is_kept(member) || !reply || !is_up(member))
        return;
    member->mark_read_at = member->mark_sent_at;
    member->mark = fill_mark_parse(reply_value(reply));
    share_flush(member);
    act_on_mark(member, reply);
}

static void read_mark(struct member *member)
{
    int64_t now = now_of(member);
    bool is_urgent = member->rereads > 0 ||
                     (owes_word_of_flush(member) && now - member->mark_sent_at >= PERIOD_QUICK);
    if (member->is_calling || !is_up(member) || (now < member->mark_due && !is_urgent))
        return;
    bool is_settled = member->standing == STANDING_COMPLETE && member->mark.state >= FILL_GAP;
    member->rereads -= member->rereads > 0;
    member->mark_due = now + (is_settled ? PERIOD : PERIOD_QUICK);
    member->mark_sent_at = clock_now();
    struct request request;
    request_init(&request, &verbs[VERB_GETS], slice_of(member->mark_key));
    member->call.finish = on_mark_read;
    member->is_calling = submit(member, member->endpoint, &member->call, &request);
}

/* Notices */

static void on_notice(struct call *call, const struct reply *reply)
{
    struct member *member = CONTAINER_OF(call, struct notice_call, call)->member;
    member->notice_calls--;
    if (!is_kept(member))
        return;
    if (reply && reply->kind == REPLY_VALUE) {
        bool is_stale = slice_equal(reply_value(reply), NOTICE_STALE);
        member->noticed_at[is_stale ? STANDING_STALE : STANDING_OWED] = now_of(member);
        member->notices_due = member->notices_sent_at + PERIOD_QUICK;
    }
    if (member->notice_calls == 0)
        member->notices_read_at = member->notices_sent_at;
}

static void describe_notice(struct member *member, struct request *request, bool needs_purge)
{
    bool posts = member->is_in_debt || member->warns_until != 0;
    enum verb_id verb = member->has_posted ? VERB_DELETE : VERB_GET;
    request_init(request, &verbs[posts ? VERB_SET : verb], slice_of(member->notice_key));
    request->value = needs_purge || member->warns_until != 0 ? NOTICE_STALE : NOTICE_OWED;
    request->exptime = NOTICE_LIFETIME;
    int64_t period = member->standing == STANDING_COMPLETE ? PERIOD : PERIOD_QUICK;
    member->notices_due = now_of(member) + (posts ? NOTICE_RENEWAL : period);
    if (member->has_posted)
        member->noticed_at[STANDING_OWED] = now_of(member);
    member->has_posted = posts;
}

static void exchange_notices(struct member *member, bool needs_purge)
{
    const struct snapshot *snapshot = member->router->current;
    int first = config_find_pool(snapshot->config, member->pool_name);
    if (member->notice_calls > 0 || now_of(member) < member->notices_due || first == CONFIG_NO_POOL)
        return;
    if (is_shared(member)) {
        member->notices_read_at = clock_now();
        return;
    }
    struct request request;
    describe_notice(member, &request, needs_purge);
    member->notices_sent_at = clock_now();
    for (unsigned i = 0; i < config_zone_span(&snapshot->config->pools[first]); i++) {
        struct location at = ring_set_locate(snapshot->map.ring_set, first + (int)i, request.key);
        if (at.server == RING_SET_NO_SERVER || (member->left_at == 0 && at.pool == member->pool))
            continue;
        int host = snapshot->homes[at.pool][at.server];
        struct notice_call *notice = &member->notices[i];
        *notice = (struct notice_call){{.finish = on_notice}, member};
        member->notice_calls +=
            host != SERVER_MAP_NO_ENDPOINT && submit(member, host, &notice->call, &request);
    }
    if (member->notice_calls == 0)
        member->notices_read_at = member->notices_sent_at;
}

void member_delete_mark(struct member *member)
{
    struct request request;
    request_init(&request, &verbs[VERB_DELETE], slice_of(member->mark_key));
    member->farewell = (struct notice_call){{.finish = on_notice}, member};
    member->notice_calls += submit(member, member->endpoint, &member->farewell.call, &request);
}

void member_place(struct member *member, uint32_t placement)
{
    if (member->placement != placement)
        member->written_at = member->mark_due = 0;
    member->placement = placement;
}

/* Its standing */

/* In a cluster, a journal that has overflowed says nothing until a purge has been ordered. */
static bool needs_purge(const struct member *member, const struct journal_summary *journal)
{
    return journal->needs_purge && (!is_shared(member) || member->server->share.order != 0);
}

static void review_debt(struct member *member, const struct journal_summary *journal)
{
    const struct server *server = member->server;
    bool was_in_debt = member->is_in_debt;
    bool was_out = server->is_out || server->outages != member->outages;
    uint64_t missed_writes = server->missed_writes;
    member->is_in_debt =
        server->is_out || journal->needs_purge ||
        ((was_in_debt || was_out || missed_writes != member->missed_writes) && journal->stale > 0);
    if (is_shared(member))
        member->is_in_debt =
            server->is_out || snapshot_is_behind(member->router->current, member->endpoint);
    if (member->is_in_debt != was_in_debt)
        member->notices_due = 0;
    /* A refill passes over a server that is out. */
    if (was_out) {
        member->was_out_at = clock_now();
        member->wish = WISH_NONE;
        member->mark_due = 0;
    }
    if (!member->owes_forgetting &&
        (needs_purge(member, journal) || server->purges != member->purges)) {
        member->owes_forgetting = true;
        member->mark_due = 0;
    }
    member->outages = server->outages;
    member->purges = server->purges;
    member->missed_writes = missed_writes;
}

bool member_is_known(const struct member *member)
{
    return member->is_adopted || (member->mark_read_at > member->was_out_at &&
                                  member->mark_read_at > member->server->replaced_at);
}

bool member_lacks_keys(const struct member *member)
{
    return !member->is_adopted && (member->mark.state <= FILL_FILLING || member->owes_forgetting);
}

static bool is_noticed(const struct member *member, enum standing standing)
{
    int64_t noticed_at = member->noticed_at[standing];
    return noticed_at != 0 && member->notices_read_at < noticed_at + NOTICE_QUIET;
}

static enum standing find_standing(struct member *member, bool is_stale)
{
    if (member->mark_read_at < member->server->replaced_at) {
        member->mark = (struct fill_mark){0};
        member->is_adopted &= member->server->replaced_at < member->created_at;
    }
    if (is_stale || is_noticed(member, STANDING_STALE))
        return STANDING_STALE;
    if (member->is_in_debt || member->has_posted || is_noticed(member, STANDING_OWED) ||
        member->mark_read_at < member->was_out_at)
        return STANDING_OWED;
    if (member_lacks_keys(member))
        return STANDING_INCOMPLETE;
    if (member->is_adopted)
        return STANDING_COMPLETE;
    /* One that was adopted is read already, and goes on being read until a notice says not to. */
    bool awaits_notices = member->notices_read_at == 0 && member->standing != STANDING_COMPLETE;
    return awaits_notices ? STANDING_OWED : STANDING_COMPLETE;
}

void member_attend(struct member *member)
{
    struct journal_summary journal = journal_summarise(member->server->journal);
    if (member->left_at == 0) {
        review_debt(member, &journal);
        member->standing = find_standing(member, needs_purge(member, &journal));
        read_mark(member);
    }
    if (member->left_at == 0 || member->warns_until != 0)
        exchange_notices(member, journal.needs_purge);
}

/* It has items of unknown age, and a refill could not find those that have since been deleted. */
static bool hides_old_items(const struct member *member)
{
    return member->mark.state == FILL_NONE && member->mark_read_at != 0 && !member->has_had_mark &&
           !member->server->was_empty && !dialect_has(&member->server->dialect, CAN_LIST);
}

bool member_can_be_claimed(const struct member *member)
{
    return is_up(member) && !hides_old_items(member) && member->wish == WISH_NONE &&
           member->standing != STANDING_STALE && !member->is_adopted && !member->owes_forgetting &&
           !member->needs_top_up && member->mark_read_at > member->was_out_at &&
           member->mark_read_at > member->server->replaced_at;
}

const char *member_explain(const struct member *member)
{
    if (member->standing == STANDING_STALE)
        return member->owes_forgetting ? "it has to be purged"
                                       : "a notice says that it is stale; if this lasts, another "
                                         "proxy has to purge it, or no longer has its zone";
    if (member->is_in_debt)
        return is_shared(member) ? "it has missed writes" : "it has missed writes of this proxy";
    if (member->mark.state == FILL_FILLING)
        return "it is being refilled";
    if (member->mark.state == FILL_NONE && member->refused_at != 0)
        return "it is too full to be refilled; give it more memory, or let it evict";
    if (hides_old_items(member))
        return "it has items that may be stale, and cannot list them; restart it";
    if (member->mark_read_at == 0)
        return "it has yet to say whether it has its keys";
    if (member->mark.state == FILL_NONE)
        return "it waits for a refill";
    return "it may have missed writes; if this lasts, look for another proxy that cannot reach it";
}

void member_hurry(struct member *member)
{
    member->mark_due = member->notices_due = 0;
}

/* Takes `name`. Proxies agree on the names of pools and zones, and on servers' labels. */
static uint64_t hash_name(char *name)
{
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    uint64_t hash = XXH3_64bits(name, strlen(name));
    free(name);
    return hash;
}

static void make_key(char *key, const char *kind, char *name)
{
    (void)snprintf(key, MEMBER_KEY_SIZE, RESERVED_PREFIX "%s:%016" PRIx64, kind, hash_name(name));
}

static char *label_of(const struct config_pool *zone, const struct config_server *server)
{
    return placement_label(&zone->placement,
                           &(struct placement_server){&server->address, server->name, 1});
}

uint32_t member_hash_placement(const struct config_pool *zone)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < zone->server_count; i++) {
        double weight = zone->servers[i].weight;
        uint64_t factor = (uint64_t)(placement_weight_is_whole(weight) ? weight : weight * 1e9);
        sum += hash_name(label_of(zone, &zone->servers[i])) * factor;
    }
    return (uint32_t)sum;
}

struct member *member_new(struct router *router, struct task *news, const struct snapshot *snapshot,
                          unsigned pool, size_t index)
{
    const struct config_pool *zone = &snapshot->config->pools[pool];
    int endpoint = snapshot->map.endpoints[pool][index];
    struct server *server = server_retain(snapshot->endpoints[endpoint].server);
    struct member *member = must_calloc(1, sizeof *member);
    *member = (struct member){
        .router = router,
        .news = news,
        .server = server,
        .endpoint = endpoint,
        .pool = pool,
        .pool_name = must(strdup(zone->name)),
        .title = must(strdup(zone->title)),
        .lineage = snapshot->map.lineages[pool],
        .created_at = clock_now(),
        .standing = STANDING_INCOMPLETE,
        .outages = server->outages,
        .purges = server->purges,
        .keys_given_up = server->keys_ever_given_up,
    };
    char *label = label_of(zone, &zone->servers[index]);
    make_key(member->mark_key, "filled", must_format("%s\n%s", zone->name, zone->zone));
    make_key(member->notice_key, "owed", must_format("%s\n%s\n%s", zone->name, zone->zone, label));
    free(label);
    return member;
}

void member_drop(struct member *member)
{
    member->is_dropped = true;
    if (member->is_calling || member->notice_calls > 0)
        return;
    server_release(member->server);
    free(member->pool_name);
    free(member->title);
    free(member);
}

bool member_equal(const struct member *a, const struct member *b)
{
    return a->server == b->server && strcmp(a->notice_key, b->notice_key) == 0;
}
