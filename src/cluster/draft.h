/* The next state, while the coordinator works it out, and the rules for its servers. The control
 * thread only. */
#pragma once

#include "cluster/ballot.h"

struct roster;
struct snapshot;

struct draft {
    json_t *state;
    bool is_proposal; /* it needs an epoch of its own */
    bool moves_keys;  /* some key's destination changes with that */
};

void draft_init(struct draft *draft, const json_t *state);
void draft_fini(struct draft *draft);
/* Gives a proposal its epoch, and marks the servers on which members may come to have debts. */
void draft_conclude(struct draft *draft);
/* The state's epoch is agreed, so the debts that it was waiting for are paid. */
void draft_commit(struct draft *draft);

/* What needs no epoch: which servers to probe now, which are about to return, and keys in doubt. */
void draft_advise(struct draft *draft, const struct ballot *ballot);
/* `own` is the coordinator's record, which breaks a tie. */
void draft_put_out(struct draft *draft, const struct ballot *ballot, const json_t *own);
void draft_order_purge(struct draft *draft, const char *address, enum purge_scope scope);
/* Of all that members may owe the server. */
void draft_order_purge_of_debts(struct draft *draft, const char *address);
/* Whether a purge that covers those has been ordered since the last commit. */
bool draft_forgives(const struct draft *draft, const char *address);

/* What can wait for a roll call: returns, standings and the end of purges. `snapshot` is of the
 * state, and has settled. */
void draft_restore_servers(struct draft *draft, const struct ballot *ballot,
                           const struct snapshot *snapshot, const struct roster *roster);
/* Whether every pool that has the server is a zone beside others. */
bool draft_is_replicated(const struct draft *draft, const char *address);
