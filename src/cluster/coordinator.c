/* Each step does the first of these that applies:
 *
 *   expel the members that have vanished or lag, and raise the fence
 *   put out the servers that most members cannot reach
 *   order the purges that lost, unpaid or overflowed debts call for
 *   commit
 *   call the roll, and then make the changes that could wait for that
 *
 * tests/model shows why each rule is here. */
#include "cluster/coordinator.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/lasting.h"
#include "base/log.h"
#include "cluster/resize.h"
#include "cluster/witnesses.h"

/* A commit shows for this long that no member is dead, and so that keys would be held only briefly.
 */
#define ROLL_CALL_VALIDITY (250 * MILLISECOND)
/* A vote that stays open for this long may be waiting for members that are dead. */
#define UNDECIDED (250 * MILLISECOND)
#define UNFIT_PATIENCE SECOND
#define UNFIT_DELAY (300 * MILLISECOND)

/* One step's circumstances. */
struct step {
    struct coordinator *coordinator;
    struct presence *presence;
    const struct directory *directory;
    const json_t *state;
    struct ballot ballot;
    struct draft draft;
    struct etcd_txn *txn;
    bool has_deleted;
    int64_t now;
};

/* The election */

static struct etcd_txn *begin_txn(const struct presence *presence)
{
    char *key = directory_key(&presence->directory, KEY_COORDINATOR, "");
    struct etcd_txn *txn = presence_txn_new(presence);
    etcd_if_created_at(txn, key, presence->directory.elected_at);
    free(key);
    return txn;
}

static void campaign(struct coordinator *coordinator)
{
    struct presence *presence = coordinator->presence;
    char *key = directory_key(&presence->directory, KEY_COORDINATOR, "");
    struct etcd_txn *txn = begin_txn(presence);
    etcd_put(txn, key, slice_of(presence->id), presence->lease);
    presence_commit(presence, &coordinator->call, txn);
    coordinator->campaign_lease = presence->lease;
    free(key);
}

static bool has_fit_member(const struct directory *directory)
{
    json_t *record;
    RECORDS_EACH (directory, id, record) {
        if (field_flag(directory->alive, id) && record_is_fit(record, directory->state))
            return true;
    }
    return false;
}

bool coordinator_attend_election(struct coordinator *coordinator, const json_t *record)
{
    struct presence *presence = coordinator->presence;
    const struct directory *directory = &presence->directory;
    bool holds_key = strcmp(directory->coordinator, presence->id) == 0;
    bool is_fit = record_is_fit(record, directory->state);
    bool is_leaving = field_flag(record, "is_leaving");
    bool is_due = has_lasted(&coordinator->vacant_since, !directory->coordinator[0],
                             is_fit ? 0 : UNFIT_DELAY);
    bool gives_way =
        has_lasted(&coordinator->unfit_since, holds_key && !is_fit && has_fit_member(directory),
                   is_leaving ? 0 : UNFIT_PATIENCE);
    coordinator->is_busy = !directory->coordinator[0];
    if (!holds_key)
        coordinator_fini(coordinator);
    if (presence_awaits(presence, &coordinator->call))
        return holds_key;
    if (gives_way) {
        struct etcd_txn *txn = begin_txn(presence);
        presence_delete(presence, txn, KEY_COORDINATOR, "");
        presence_commit(presence, &coordinator->call, txn);
    } else if (holds_key ? coordinator->campaign_lease != presence->lease : is_due && !is_leaving) {
        campaign(coordinator);
    }
    return holds_key;
}

/* Expelling */

/* etcd's lease is shorter than the setting, so that a fence fits in after it. */
static int64_t patience_with_absence(const struct step *step)
{
    bool is_needed = !state_is_committed(step->state);
    return step->coordinator->lease * (is_needed ? 1 : 6) / 10;
}

/* Why the member has to go, or NULL. It carries the member's times over to the new lists. */
static const char *judge_member(const struct step *step, const char *id, const json_t *record,
                                json_t *lagging, json_t *absent)
{
    const struct coordinator *coordinator = step->coordinator;
    const json_t *lag = json_object_get(coordinator->lagging, id);
    int64_t epoch = field_number(record, "epoch");
    int64_t lags_since = field_number(lag, "epoch") == epoch ? field_number(lag, "since") : 0;
    int64_t absent_since = field_number(coordinator->absent, id);
    bool lags = has_lasted(&lags_since, epoch != field_number(step->state, "epoch"),
                           coordinator->lease / 2);
    bool is_gone = has_lasted(&absent_since, !field_flag(step->directory->alive, id),
                              patience_with_absence(step));
    if (lags_since != 0)
        json_object_set_new(lagging, id, json_pack("{sI sI}", "epoch", epoch, "since", lags_since));
    field_set_number(absent, id, absent_since);
    /* If etcd has been away, the others may still be finding their way back. */
    if (step->now - step->presence->changed_at < coordinator->lease)
        return NULL;
    if (lags)
        return "it has not applied a change in time";
    return is_gone ? "its lease has ended" : NULL;
}

static void raise_fence(struct step *step, bool has_lost_debts)
{
    json_t *state = step->draft.state;
    int64_t highest = MAX(field_number(step->state, "fence"),
                          (int64_t)witnesses_latest(step->coordinator->witnesses).fence);
    json_t *fencing = must(json_deep_copy(field_object(state, "fencing")));
    json_object_set_new(state, "fencing", fencing);
    /* By the clock, it is also above those of a history that etcd has lost. */
    field_set_number(state, "fence", MAX(highest + 1, clock_unix() / MILLISECOND));
    field_set_number(fencing, "validity",
                     MAX(field_number(fencing, "validity"), step->ballot.validity));
    field_set_flag(fencing, "has_lost_debts",
                   has_lost_debts || field_flag(fencing, "has_lost_debts"));
    step->draft.is_proposal = true;
}

/* The step fails if the key has been written meanwhile. */
static void remove_key(struct step *step, const char *kind, const char *rest)
{
    presence_require(step->presence, step->txn, kind, rest,
                     directory_modified_at(step->directory, kind, rest));
    presence_delete(step->presence, step->txn, kind, rest);
    step->has_deleted = true;
}

/* A member's lease is revoked first, so that no keep-alive renews its permit after the fence. */
static void expel(struct step *step, const char *id, const json_t *record, const char *reason)
{
    struct coordinator *coordinator = step->coordinator;
    int64_t lease = (int64_t)field_bits(record, "lease");
    if (field_flag(step->directory->alive, id)) {
        if (!coordinator->revoking.is_pending)
            presence_revoke(step->presence, &coordinator->revoking, lease);
        return;
    }
    LOG_LIMITED(LOG_WARNING, "expelling member %s: %s", field_text(record, "name"), reason);
    raise_fence(step, true);
    json_object_set_new(field_object(field_object(step->draft.state, "fencing"), "members"), id,
                        json_pack("{ss sI}", "name", field_text(record, "name"), "lease", lease));
    remove_key(step, KEY_RECORDS, id);
}

/* etcd takes 128 operations in a transaction. */
#define REMOVALS_MAX 100

static void review_members(struct step *step)
{
    struct coordinator *coordinator = step->coordinator;
    json_t *lagging = must(json_object());
    json_t *absent = must(json_object());
    size_t count = 0;
    json_t *record;
    RECORDS_EACH (step->directory, id, record) {
        const char *reason = judge_member(step, id, record, lagging, absent);
        if (reason && count++ < REMOVALS_MAX)
            expel(step, id, record, reason);
    }
    json_decref(coordinator->lagging);
    json_decref(coordinator->absent);
    coordinator->lagging = lagging;
    coordinator->absent = absent;
}

/* Purges. Every member has finished its requests from before this epoch. */

static void end_fence(struct step *step)
{
    const json_t *fencing = json_object_get(step->state, "fencing");
    int64_t validity = field_number(fencing, "validity");
    /* Clocks do not run at quite the same rate. */
    if (!fencing || !(step->ballot.is_vouched_for ||
                      witnesses_have_held(step->coordinator->witnesses,
                                          (uint64_t)field_number(step->state, "fence"),
                                          validity + validity / 50)))
        return;
    json_t *server;
    SERVERS_EACH (step->state, address, server) {
        if (field_flag(fencing, "has_lost_debts"))
            draft_order_purge_of_debts(&step->draft, address);
    }
    json_object_del(step->draft.state, "fencing");
}

static bool holds_up_commit(const struct step *step, const char *address, const json_t *server)
{
    return ballot_count(&step->ballot, address, "owes") > 0 && state_server_has_debts(server) &&
           !json_object_get(server, "out") && !field_flag(server, "behind") &&
           !draft_forgives(&step->draft, address);
}

/* Returns whether debts are still to be paid before a commit. */
static bool order_purges(struct step *step)
{
    struct coordinator *coordinator = step->coordinator;
    json_t *owing = must(json_object());
    json_t *server;
    SERVERS_EACH (step->state, address, server) {
        draft_order_purge(&step->draft, address, ballot_purge(&step->ballot, address));
        int64_t since = field_number(coordinator->owing, address);
        bool is_owed = !state_is_committed(step->state) && holds_up_commit(step, address, server);
        if (has_lasted(&since, is_owed, coordinator->lease / 2)) {
            LOG_LIMITED(LOG_WARNING, "a member has not deleted its stale keys on server %s in time",
                        address);
            draft_order_purge_of_debts(&step->draft, address);
        }
        field_set_number(owing, address, since);
    }
    json_decref(coordinator->owing);
    coordinator->owing = owing;
    return json_object_size(owing) > 0;
}

static void remove_unused_layouts(struct step *step)
{
    json_t *unused = must(json_copy(step->directory->layouts));
    char name[DIGEST_TEXT_SIZE];
    const char *key;
    json_t *value;
    json_object_foreach (step->directory->records, key, value)
        json_object_del(unused, directory_name_digest(field_number(value, "digest"), name));
    if (json_object_size(unused) > 0)
        remove_key(step, KEY_LAYOUTS, json_object_iter_key(json_object_iter(unused)));
    json_decref(unused);
}

static void remove_leavers(struct step *step)
{
    size_t count = 0;
    const char *id;
    json_t *record;
    json_object_foreach (step->directory->records, id, record) {
        if (field_flag(record, "has_left") && count++ < REMOVALS_MAX)
            remove_key(step, KEY_RECORDS, id);
    }
}

/* Committing */

static void commit(struct step *step)
{
    char *prefix = directory_key(step->directory, KEY_RECORDS, "");
    etcd_if_none_created_after(step->txn, prefix, step->directory->revision);
    free(prefix);
    bool moves_keys = field_number(step->state, "moved") != field_number(step->state, "base");
    step->coordinator->roll_call = moves_keys ? 0 : field_number(step->state, "epoch");
    step->coordinator->roll_called_at = 0;
    draft_commit(&step->draft);
}

/* Changes that can wait */

/* Only the first of a chain of proposals may do this, or members could have three lists. */
static void choose_witnesses(struct draft *draft)
{
    json_t *chosen = witnesses_choose(draft->state);
    if (json_array_size(chosen) > 0 &&
        !json_equal(chosen, json_object_get(draft->state, "witnesses"))) {
        json_object_set(draft->state, "earlier_witnesses", field_array(draft->state, "witnesses"));
        json_object_set(draft->state, "witnesses", chosen);
        draft->is_proposal = true;
    }
    json_decref(chosen);
}

static bool has_open_vote(const struct step *step)
{
    bool is_open = false;
    json_t *server;
    SERVERS_EACH (step->state, address, server)
        is_open |=
            !json_object_get(server, "out") && ballot_count(&step->ballot, address, "down") > 0;
    return is_open;
}

static void make_changes(struct step *step, const struct snapshot *settled)
{
    struct coordinator *coordinator = step->coordinator;
    if (coordinator->roll_called_at == 0 &&
        coordinator->roll_call == field_number(step->state, "epoch"))
        coordinator->roll_called_at = step->now;
    struct draft trial;
    draft_init(&trial, step->draft.state);
    draft_restore_servers(&trial, &step->ballot, settled, coordinator->roster);
    resize_advance(&trial, coordinator->follower, settled, coordinator->manager);
    bool resizes = step->ballot.layout && !resize_obstacle(trial.state) &&
                   field_number(step->state, "epoch") != coordinator->refused_at;
    bool is_undecided = has_lasted(&coordinator->undecided_since, has_open_vote(step), UNDECIDED) &&
                        coordinator->roll_called_at < coordinator->undecided_since;
    if (((trial.moves_keys || resizes) &&
         step->now - coordinator->roll_called_at > ROLL_CALL_VALIDITY) ||
        is_undecided) {
        step->draft.is_proposal = true;
        draft_fini(&trial);
        return;
    }
    if (resizes && !resize_begin(&trial, coordinator->follower, step->ballot.layout))
        coordinator->refused_at = field_number(step->state, "epoch");
    choose_witnesses(&trial);
    draft_fini(&step->draft);
    step->draft = trial;
}

/* A step */

/* Returns false while the members of a store that was lost may still be coming back. */
static bool review_fence(struct step *step)
{
    struct coordinator *coordinator = step->coordinator;
    bool is_restored = field_flag(step->state, "restored");
    if (has_lasted(&coordinator->restored_at, is_restored, coordinator->lease)) {
        field_set_flag(step->draft.state, "restored", false);
        raise_fence(step, true);
    } else if (is_restored) {
        return false;
    } else if (step->ballot.has_permitted ||
               (int64_t)witnesses_latest(coordinator->witnesses).fence >
                   field_number(step->state, "fence")) {
        /* A fence would stop the members that are still finding their way back. */
        if (step->now - step->presence->changed_at < coordinator->lease &&
            json_object_size(coordinator->absent) > 0)
            return false;
        if (!step->ballot.has_permitted)
            LOG_LIMITED(LOG_WARNING, "the servers have a fence that etcd does not know; does some "
                                     "proxy have this `cluster.name` with another `cluster.etcd`?");
        raise_fence(step, false);
    }
    return true;
}

static void decide(struct step *step, const json_t *record, const struct snapshot *settled)
{
    struct draft *draft = &step->draft;
    if (!field_flag(step->state, "restored"))
        review_members(step);
    if (!review_fence(step) || draft->is_proposal)
        return;
    draft_put_out(draft, &step->ballot, record);
    if (draft->is_proposal)
        return;
    if (step->ballot.behind > 0) {
        json_object_clear(step->coordinator->owing);
        return;
    }
    end_fence(step);
    bool is_owing = order_purges(step);
    remove_leavers(step);
    if (state_is_committed(step->state))
        remove_unused_layouts(step);
    if (draft->is_proposal || step->has_deleted || is_owing ||
        json_object_get(draft->state, "fencing"))
        return;
    if (!state_is_committed(step->state))
        commit(step);
    else if (settled)
        make_changes(step, settled);
}

void coordinator_step(struct coordinator *coordinator, const json_t *record,
                      const struct snapshot *settled)
{
    struct presence *presence = coordinator->presence;
    const struct directory *directory = &presence->directory;
    if (presence_awaits(presence, &coordinator->call) || !directory->is_whole)
        return;
    struct step step = {
        coordinator,       presence, directory, directory->state, .txn = begin_txn(presence),
        .now = clock_now()};
    ballot_init(&step.ballot, directory);
    draft_init(&step.draft, step.state);
    decide(&step, record, settled);
    draft_advise(&step.draft, &step.ballot);
    draft_conclude(&step.draft);
    coordinator->may_stamp = step.ballot.behind == 0 && !step.draft.is_proposal;
    coordinator->is_busy = !state_is_committed(step.state) || coordinator->undecided_since != 0;
    if (step.has_deleted || !json_equal(step.draft.state, step.state)) {
        presence_put_state(presence, step.txn, step.draft.state);
        presence_commit(presence, &coordinator->call, step.txn);
    } else {
        etcd_txn_free(step.txn);
    }
    draft_fini(&step.draft);
    ballot_fini(&step.ballot);
}

void coordinator_fini(struct coordinator *coordinator)
{
    json_decref(coordinator->lagging);
    json_decref(coordinator->absent);
    json_decref(coordinator->owing);
    coordinator->lagging = coordinator->absent = coordinator->owing = NULL;
    coordinator->restored_at = coordinator->undecided_since = 0;
    coordinator->roll_call = coordinator->roll_called_at = 0;
    coordinator->may_stamp = false;
}
