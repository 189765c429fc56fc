#include "background/sweep.h"

#include <inttypes.h>
#include <stdlib.h>

#include "background/job.h"
#include "background/listing.h"
#include "background/room.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"
#include "copies/agreement.h"
#include "copies/clean.h"
#include "copies/sweep_key.h"
#include "protocol/metadump.h"
#include "protocol/reply.h"
#include "route/stray.h"
#include "server/server.h"

#define PAUSE_LEAST (250 * MILLISECOND)
#define PAUSE_MAX (30 * SECOND)
/* A key in two places may be in the hands of another proxy, which gets this long to finish. */
#define SECOND_LOOK SECOND
#define REPORT_PERIOD (30 * SECOND)

const char *const sweep_state_names[SWEEP_STATE_COUNT] = {
    [SWEEP_WAITING] = "waiting", [SWEEP_RUNNING] = "running", [SWEEP_BUSY] = "busy",
    [SWEEP_REFUSED] = "refused", [SWEEP_FAILED] = "failed",   [SWEEP_OUT] = "out",
};

const char *const sweep_loss_names[SWEEP_LOSS_COUNT] = {
    [SWEEP_LOSS_TIME] = "time",
    [SWEEP_LOSS_ROOM] = "room",
};

/* How far it has got with one server. */
struct record {
    struct sweep_progress progress;
    enum sweep_state reported; /* the last trouble that was logged */
    bool has_begun;
    bool was_refused; /* a key, by its new home */
    uint64_t losses[SWEEP_LOSS_COUNT];
    int64_t due;
    int64_t pause;
};

struct sweep {
    struct router *router;
    struct sweep_callbacks callbacks;
    struct record *records; /* by endpoint */
    size_t record_count;
    struct event *timer;
    struct rooms *rooms;
    struct sweep_totals totals;

    /* The pass under way. */
    int endpoint;         /* or SERVER_MAP_NO_ENDPOINT */
    int64_t began_before; /* it finishes the handovers that began before this */
    enum listing_result listed;
    size_t failures;
    bool is_second_look;
    bool is_abandoned; /* its server has left the snapshot */
    int64_t reported_at;
    struct listing listing;
    struct job job;
    struct key_batch doubles;
};

static const struct snapshot *snapshot_of(const struct sweep *sweep)
{
    return sweep->router->current;
}

static int64_t now_of(const struct sweep *sweep)
{
    return loop_now(sweep->router->loop);
}

static struct server *server_of(const struct sweep *sweep)
{
    return snapshot_of(sweep)->endpoints[sweep->endpoint].server;
}

static const char *name_of(const struct sweep *sweep)
{
    return server_of(sweep)->name;
}

static bool is_abandoned(struct sweep *sweep)
{
    sweep->is_abandoned |= !snapshot_of(sweep)->endpoints[sweep->endpoint].server;
    return sweep->is_abandoned;
}

/* The journal of a server that has left its pools ends with the sweep, which therefore must not
 * leave a key that it lists, nor end before a write that is in doubt. NULL for other servers. */
static struct journal *departing_journal(struct sweep *sweep)
{
    const struct endpoint *endpoint = &snapshot_of(sweep)->endpoints[sweep->endpoint];
    return is_abandoned(sweep) || endpoint->is_listed ? NULL : endpoint->server->journal;
}

/* Choosing a server */

static size_t count_pools(const struct snapshot *snapshot, const struct handover *handover,
                          bool is_swept)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->config->pool_count; i++)
        count += handover->phases[i] != HANDOVER_IGNORED &&
                 handover_phase_is_swept(handover->phases[i]) == is_swept;
    return count;
}

/* A pass cannot finish a handover that some pool is still waiting on, nor one yet to come. */
static int64_t first_unready_handover(const struct snapshot *snapshot, int endpoint)
{
    for (size_t i = snapshot->handover_count; i-- > 0;) {
        const struct handover *handover = &snapshot->handovers[i];
        if (count_pools(snapshot, handover, false) > 0 && handover_has_member(handover, endpoint))
            return handover->began;
    }
    return snapshot->handovers[0].began + 1;
}

/* New settings can put a handover back in its rollout, and keys back on the server. */
static void spare_unready_handovers(struct sweep *sweep)
{
    const struct snapshot *snapshot = snapshot_of(sweep);
    int64_t first =
        snapshot->handover_count > 0 ? first_unready_handover(snapshot, sweep->endpoint) : 0;
    if (first < sweep->began_before)
        sweep->began_before = first;
}

/* Whoever has waited longest and, among those, a server that could then be switched off. */
static bool goes_before(const struct sweep *sweep, int endpoint, int other)
{
    if (sweep->records[endpoint].due != sweep->records[other].due)
        return sweep->records[endpoint].due < sweep->records[other].due;
    return snapshot_of(sweep)->endpoints[endpoint].is_listed <
           snapshot_of(sweep)->endpoints[other].is_listed;
}

static int choose_server(const struct sweep *sweep)
{
    const struct snapshot *snapshot = snapshot_of(sweep);
    int best = SERVER_MAP_NO_ENDPOINT;
    for (const struct handover *handover = snapshot->handovers;
         handover < snapshot->handovers + snapshot->handover_count; handover++) {
        if (count_pools(snapshot, handover, true) == 0)
            continue;
        HANDOVER_EACH_MEMBER (handover, at) {
            int endpoint = server_map_endpoint(&handover->map, at);
            if (!snapshot->endpoints[endpoint].is_out && !snapshot_is_behind(snapshot, endpoint) &&
                (best == SERVER_MAP_NO_ENDPOINT || goes_before(sweep, endpoint, best)))
                best = endpoint;
        }
    }
    return best;
}

static void begin_pass(struct sweep *sweep)
{
    if (sweep->endpoint != SERVER_MAP_NO_ENDPOINT || sweep->router->previous ||
        snapshot_of(sweep)->has_pending || !agreement_lets_lead(sweep->router))
        return;
    int endpoint = choose_server(sweep);
    if (endpoint == SERVER_MAP_NO_ENDPOINT)
        return;
    struct record *record = &sweep->records[endpoint];
    if (record->due > now_of(sweep)) {
        loop_set_timer(sweep->timer, record->due - now_of(sweep));
        return;
    }
    evtimer_del(sweep->timer);
    sweep->endpoint = endpoint;
    sweep->began_before = first_unready_handover(snapshot_of(sweep), endpoint);
    sweep->is_second_look = sweep->is_abandoned = false;
    struct journal *journal = departing_journal(sweep);
    sweep->failures = journal ? journal_summarise(journal).doubts : 0;
    sweep->reported_at = now_of(sweep);
    if (!record->has_begun)
        LOG_LIMITED(LOG_INFO, "sweeping server %s", name_of(sweep));
    record->has_begun = true;
    if (record->progress.state == SWEEP_WAITING)
        record->progress.state = SWEEP_RUNNING;
    listing_start(&sweep->listing, &snapshot_of(sweep)->endpoints[endpoint]);
}

/* A pass */

/* Returns false if there is nothing to do about the key now. */
static bool judge(struct sweep *sweep, struct stray *stray, struct slice key)
{
    if (is_abandoned(sweep))
        return false;
    stray_judge(stray, snapshot_of(sweep), sweep->endpoint, key);
    if (stray->fate == STRAY_WAITS && stray->handover_began < sweep->began_before)
        sweep->began_before = stray->handover_began;
    return stray->fate >= STRAY_MOVES;
}

/* Such as a guest, which no handover put there. */
static bool is_left_to_replay(struct sweep *sweep, struct slice key)
{
    struct journal *journal = departing_journal(sweep);
    return journal &&
           journal_check(journal, key, JOURNAL_AS_OWN, JOURNAL_NO_POOL, NULL) != JOURNAL_CLEAN;
}

/* The key is still found where it is, until its `handover` time ends or its home has room. */
static void note_refusal(struct sweep *sweep)
{
    struct record *record = &sweep->records[sweep->endpoint];
    sweep->failures++;
    if (!record->was_refused)
        LOG_LIMITED(LOG_WARNING,
                    "some keys of server %s do not fit on their new servers, and are given up when "
                    "`handover` ends; add memory or servers, or check memcached's -I",
                    name_of(sweep));
    record->was_refused = true;
}

static bool on_listed_key(struct listing *listing, const struct metadump_item *item)
{
    struct sweep *sweep = CONTAINER_OF(listing, struct sweep, listing);
    struct slice key = metadump_key(item);
    struct stray stray;
    bool is_stray = judge(sweep, &stray, key);
    if (!is_stray && !is_left_to_replay(sweep, key))
        return true;
    struct key_use use = listing_key_use(item, server_of(sweep));
    /* Such keys would fill every batch. */
    if (is_stray && stray.fate == STRAY_MOVES &&
        rooms_judge(sweep->rooms, stray.destination.home, use) == ROOM_REFUSED) {
        note_refusal(sweep);
        return true;
    }
    return key_batch_add(&sweep->job.keys, key, use);
}

static void report_listing(struct sweep *sweep, struct record *record)
{
    static const enum sweep_state states[] = {
        [LISTING_COMPLETE] = SWEEP_RUNNING, [LISTING_CUT_SHORT] = SWEEP_RUNNING,
        [LISTING_BUSY] = SWEEP_BUSY,        [LISTING_REFUSED] = SWEEP_REFUSED,
        [LISTING_FAILED] = SWEEP_FAILED,
    };
    enum sweep_state state = record->progress.state = states[sweep->listed];
    record->progress.found += sweep->job.keys.count;
    if (state == SWEEP_RUNNING || state == SWEEP_REFUSED)
        server_note_listing(server_of(sweep), state == SWEEP_REFUSED);
    if (state == SWEEP_RUNNING || state == record->reported)
        return;
    record->reported = state;
    const char *consequence = "; trying again";
    if (state == SWEEP_REFUSED)
        consequence = dialect_has(&server_of(sweep)->dialect, CAN_TELL_LIFETIME)
                          ? "; its keys move only when they are used"
                          : "; its keys are used where they are until `handover` ends";
    LOG_LIMITED(LOG_WARNING, "cannot sweep server %s%s: %s%s", name_of(sweep),
                state == SWEEP_REFUSED ? "" : " yet", sweep->listing.reason, consequence);
    if (state == SWEEP_REFUSED)
        sweep->callbacks.on_refused(sweep->callbacks.context);
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    struct sweep *sweep = CONTAINER_OF(listing, struct sweep, listing);
    sweep->listed = result;
    if (!is_abandoned(sweep))
        report_listing(sweep, &sweep->records[sweep->endpoint]);
    job_run(&sweep->job);
}

static enum job_start start_op(struct sweep *sweep, struct call *call, const struct stray *stray,
                               enum sweep_key_action action)
{
    sweep_key_start(sweep->router, call, &stray->destination, sweep->endpoint, action);
    return JOB_STARTED;
}

static enum job_start start_move(struct sweep *sweep, struct call *call, const struct stray *stray)
{
    struct key_use use = key_batch_use(call->key);
    switch (rooms_judge(sweep->rooms, stray->destination.home, use)) {
    case ROOM_UNKNOWN:
        return JOB_WAITS;
    case ROOM_NONE:
        return start_op(sweep, call, stray, SWEEP_KEY_DISCARD);
    case ROOM_REFUSED:
        note_refusal(sweep);
        return JOB_SKIPPED;
    case ROOM_ENOUGH:
        break;
    }
    rooms_take(sweep->rooms, stray->destination.home, use);
    return start_op(sweep, call, stray, SWEEP_KEY_MOVE);
}

static enum job_start start_key(struct job *job, struct call *call)
{
    struct sweep *sweep = CONTAINER_OF(job, struct sweep, job);
    if (!sweep->router->group->agreement.leads)
        return JOB_FAILED;
    if (snapshot_of(sweep)->has_pending || !agreement_lets_lead(sweep->router))
        return JOB_WAITS;
    struct stray stray;
    bool is_stray = judge(sweep, &stray, call->key);
    if (!is_stray && !is_left_to_replay(sweep, call->key))
        return JOB_SKIPPED;
    const struct endpoint *endpoint = &snapshot_of(sweep)->endpoints[sweep->endpoint];
    if (endpoint->is_out || snapshot_is_behind(snapshot_of(sweep), sweep->endpoint))
        return JOB_FAILED;
    if (!is_stray) {
        clean_start(sweep->router, call, endpoint->pool, sweep->endpoint, JOURNAL_AS_OWN, false);
        return JOB_STARTED;
    }
    if (stray.fate != STRAY_MOVES)
        return start_op(sweep, call, &stray, SWEEP_KEY_DISCARD);
    return sweep->is_second_look ? start_op(sweep, call, &stray, SWEEP_KEY_RESOLVE)
                                 : start_move(sweep, call, &stray);
}

static void count_loss(struct sweep *sweep, struct slice key)
{
    struct record *record = &sweep->records[sweep->endpoint];
    struct stray stray;
    stray_judge(&stray, snapshot_of(sweep), sweep->endpoint, key);
    /* With `handover` off, nobody expects the key to be kept. */
    if (stray.fate == STRAY_NOT ||
        snapshot_of(sweep)->config->pools[stray.destination.pool].handover == CONFIG_OFF)
        return;
    enum sweep_loss cause =
        stray.fate == STRAY_IS_DELETED && !record->was_refused ? SWEEP_LOSS_TIME : SWEEP_LOSS_ROOM;
    record->losses[cause]++;
    sweep->totals.losses[cause]++;
    server_of(sweep)->keys_given_up++;
    server_of(sweep)->keys_ever_given_up++;
}

static void on_key_done(struct job *job, struct slice key, const struct reply *reply)
{
    struct sweep *sweep = CONTAINER_OF(job, struct sweep, job);
    if (!reply || is_abandoned(sweep))
        return;
    struct sweep_progress *progress = &sweep->records[sweep->endpoint].progress;
    if (reply->kind == REPLY_EXISTS) {
        sweep->failures += !key_batch_add(&sweep->doubles, key, key_batch_use(key));
    } else if (reply->kind == REPLY_NOT_STORED) {
        note_refusal(sweep);
    } else {
        progress->done++;
        sweep->totals.progress_at = now_of(sweep);
    }
    if (reply->kind == REPLY_DELETED)
        count_loss(sweep, key);
    if (now_of(sweep) - sweep->reported_at >= REPORT_PERIOD) {
        sweep->reported_at = now_of(sweep);
        log_line(LOG_INFO, "sweeping server %s: %" PRIu64 " of the %" PRIu64 " keys found so far",
                 name_of(sweep), progress->done, progress->found);
    }
}

static bool finishes_a_handover(const struct sweep *sweep)
{
    const struct snapshot *snapshot = snapshot_of(sweep);
    if (sweep->listed != LISTING_COMPLETE || sweep->failures > 0)
        return false;
    for (size_t i = 0; i < snapshot->handover_count; i++) {
        if (snapshot->handovers[i].began < sweep->began_before &&
            handover_has_member(&snapshot->handovers[i], sweep->endpoint))
            return true;
    }
    return false;
}

static void report_end(struct sweep *sweep, const struct record *record)
{
    LOG_LIMITED(LOG_INFO, "swept server %s of %" PRIu64 " keys", name_of(sweep),
                record->progress.done);
    if (record->losses[SWEEP_LOSS_TIME] > 0)
        LOG_LIMITED(LOG_WARNING,
                    "gave up %" PRIu64 " keys of server %s, as `handover` ended before the sweep "
                    "had moved them",
                    record->losses[SWEEP_LOSS_TIME], name_of(sweep));
    if (record->losses[SWEEP_LOSS_ROOM] > 0)
        LOG_LIMITED(LOG_WARNING,
                    "gave up %" PRIu64
                    " keys of server %s, as their new servers had no room for them",
                    record->losses[SWEEP_LOSS_ROOM], name_of(sweep));
}

static void conclude(struct sweep *sweep)
{
    struct record *record = &sweep->records[sweep->endpoint];
    if (record->progress.state == SWEEP_RUNNING)
        record->progress.state = SWEEP_WAITING;
    if (sweep->listed == LISTING_CUT_SHORT && sweep->failures == 0)
        return;
    spare_unready_handovers(sweep);
    if (!finishes_a_handover(sweep)) {
        record->pause = record->pause == 0 ? PAUSE_LEAST : 2 * record->pause;
        record->pause = record->pause < PAUSE_MAX ? record->pause : PAUSE_MAX;
        record->due = now_of(sweep) + record->pause;
        return;
    }
    report_end(sweep, record);
    /* The next snapshot no longer asks for it, and until then others go first. */
    *record = (struct record){.due = now_of(sweep) + PAUSE_LEAST};
    sweep->callbacks.on_swept(sweep->callbacks.context, sweep->endpoint, sweep->began_before);
}

static void on_job_end(struct job *job)
{
    struct sweep *sweep = CONTAINER_OF(job, struct sweep, job);
    sweep->failures += job->failures;
    if (sweep->doubles.count > 0 && !sweep->is_second_look) {
        loop_set_timer(sweep->timer, SECOND_LOOK);
        return;
    }
    key_batch_clear(&sweep->doubles);
    if (!is_abandoned(sweep))
        conclude(sweep);
    sweep->endpoint = SERVER_MAP_NO_ENDPOINT;
    begin_pass(sweep);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct sweep *sweep = argument;
    if (sweep->endpoint == SERVER_MAP_NO_ENDPOINT) {
        begin_pass(sweep);
        return;
    }
    sweep->is_second_look = true;
    sweep->job.keys = sweep->doubles;
    sweep->doubles = (struct key_batch){0};
    job_run(&sweep->job);
}

void sweep_review(struct sweep *sweep)
{
    const struct snapshot *snapshot = snapshot_of(sweep);
    rooms_review(sweep->rooms);
    sweep->job.rate = snapshot->config->limits.sweep_rate;
    while (sweep->record_count < snapshot->endpoint_count)
        sweep->records = must_grow(sweep->records, sweep->record_count++, sizeof *sweep->records);
    if (sweep->endpoint != SERVER_MAP_NO_ENDPOINT && !is_abandoned(sweep))
        spare_unready_handovers(sweep);
    for (size_t i = 0; i < sweep->record_count; i++) {
        struct record *record = &sweep->records[i];
        if (!snapshot->endpoints[i].server || snapshot->handover_count == 0)
            *record = (struct record){0};
        /* What it waited for may have come. */
        if (record->progress.state != SWEEP_REFUSED && record->pause > PAUSE_LEAST) {
            record->due = now_of(sweep);
            record->pause = 0;
        }
    }
    begin_pass(sweep);
}

struct sweep_progress sweep_progress(const struct sweep *sweep, int endpoint)
{
    if ((size_t)endpoint >= sweep->record_count)
        return (struct sweep_progress){0};
    return sweep->records[endpoint].progress;
}

const struct sweep_totals *sweep_totals(const struct sweep *sweep)
{
    return &sweep->totals;
}

bool sweep_is_refused(const struct sweep *sweep, int endpoint)
{
    return sweep_progress(sweep, endpoint).state == SWEEP_REFUSED;
}

struct sweep *sweep_new(struct router *router, const struct sweep_callbacks *callbacks)
{
    struct sweep *sweep = must_calloc(1, sizeof *sweep);
    *sweep = (struct sweep){
        .router = router,
        .callbacks = *callbacks,
        .timer = must(evtimer_new(router->loop->base, on_timer, sweep)),
        .rooms = rooms_new(router),
        .endpoint = SERVER_MAP_NO_ENDPOINT,
        .listing = {.on_key = on_listed_key, .on_end = on_listing_end},
        .job = {.start = start_key, .on_reply = on_key_done, .on_end = on_job_end},
    };
    listing_init(&sweep->listing, router->loop);
    job_init(&sweep->job, router);
    return sweep;
}

void sweep_free(struct sweep *sweep)
{
    listing_fini(&sweep->listing);
    job_fini(&sweep->job);
    key_batch_clear(&sweep->doubles);
    event_free(sweep->timer);
    rooms_free(sweep->rooms);
    free(sweep->records);
    free(sweep);
}
