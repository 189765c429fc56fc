/* What etcd holds for a cluster. Each line is a key, a space and its value, and a key by itself is
 * deleted. After each, a member follows the state, and a coordinator drafts the next. */
#include <stdlib.h>

#include "base/alloc.h"
#include "cluster/admission.h"
#include "cluster/debts.h"
#include "cluster/handoff.h"
#include "cluster/resize.h"
#include "site.h"

#define NAME "test"

struct member {
    struct presence presence; /* only its directory */
    struct follower follower;
    struct handoff handoff;
    struct snapshot *snapshot;
};

static void follow(struct member *member, json_t *state)
{
    struct snapshot_plan plan = site_plan();
    plan.previous = member->snapshot;
    struct snapshot *snapshot = follower_build(&member->follower, state, plan, member->snapshot);
    snapshot_free(member->snapshot);
    member->snapshot = snapshot;
    site_check_snapshot(snapshot);
    follower_share_doubts(&member->follower, snapshot, state, "own");
    handoff_take(&member->handoff, &member->presence, snapshot);
    json_t *record = must(json_object());
    debts_count(snapshot);
    debts_report(record, snapshot, state, false);
    json_decref(record);
}

/* A state that members can follow gives only drafts that they can. */
static void coordinate(struct member *member, const struct directory *directory)
{
    struct ballot ballot;
    struct draft draft;
    ballot_init(&ballot, directory);
    CHECK(ballot.behind <= ballot.voters && ballot.voters <= json_object_size(directory->records));
    draft_init(&draft, directory->state);
    json_t *entry;
    RECORDS_EACH (directory, id, entry) {
        if (record_is_fit(entry, directory->state))
            draft_put_out(&draft, &ballot, entry);
    }
    SERVERS_EACH (directory->state, address, entry) {
        draft_order_purge(&draft, address, ballot_purge(&ballot, address));
        if (!draft_forgives(&draft, address))
            draft_order_purge_of_debts(&draft, address);
    }
    if (!state_is_committed(directory->state))
        draft_commit(&draft);
    if (ballot.layout && !resize_obstacle(draft.state))
        resize_begin(&draft, &member->follower, ballot.layout);
    json_object_set_new(draft.state, "witnesses", witnesses_choose(draft.state));
    draft_advise(&draft, &ballot);
    draft_conclude(&draft);
    CHECK(!state_is_later(directory->state, draft.state) || !draft.is_proposal);
    CHECK(follower_open(&member->follower, draft.state));
    draft_fini(&draft);
    ballot_fini(&ballot);
}

static void take_line(struct member *member, struct slice line)
{
    struct directory *directory = &member->presence.directory;
    struct slice name = slice_next_word(&line);
    char *key = must_format("%s%.*s", directory->prefix, (int)name.size, name.data);
    struct etcd_pair pair = {key, line.size > 0 ? line : (struct slice){0}, 1,
                             directory->revision + 1};
    directory_update(directory, &(struct etcd_reply){.pairs = &pair, .pair_count = 1});
    free(key);

    struct admission admission = {.follower = &member->follower};
    if (!directory->state || !site_is_small(directory->state) ||
        !site_is_small(directory->layouts) || admission_judge(&admission, directory->state))
        return;
    follow(member, directory->state);
    coordinate(member, directory);
}

void fuzz_cluster(struct slice input)
{
    struct member member = {0};
    directory_init(&member.presence.directory, NAME);
    directory_fill(&member.presence.directory, &(struct etcd_reply){0}, true, true);
    follower_set_own(&member.follower, site_plan().ring_set);
    while (input.size > 0)
        take_line(&member, fuzz_next_piece(&input, '\n'));
    handoff_fini(&member.handoff);
    snapshot_free(member.snapshot);
    follower_fini(&member.follower);
    directory_fini(&member.presence.directory);
    CHECK(site_plan().budget->used == 0);
}
