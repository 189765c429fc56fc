/* What the members' records add up to. The control thread only. */
#pragma once

#include "cluster/directory.h"

struct ballot {
    size_t voters;
    size_t behind;        /* those that have not acknowledged the present epoch */
    int64_t validity;     /* the longest of any member's permit */
    bool has_permitted;   /* a proxy that nobody knows of may be serving under the present fence */
    bool is_vouched_for;  /* an operator has said that the members being fenced have stopped */
    const json_t *layout; /* that most members have, if it is not the state's */
    json_t *servers;      /* for ballot_count */
};

/* The directory is whole, and has a state. */
void ballot_init(struct ballot *ballot, const struct directory *directory);
void ballot_fini(struct ballot *ballot);

/* How many records have that field for the server. A batch of debts counts for "owes" too. */
size_t ballot_count(const struct ballot *ballot, const char *address, const char *field);
/* Why some member cannot reach it. */
const char *ballot_reason(const struct ballot *ballot, const char *address);
/* The widest purge of it that a member asks for. */
enum purge_scope ballot_purge(const struct ballot *ballot, const char *address);
/* Members' keys in doubt there, by id, or NULL. */
json_t *ballot_doubts(const struct ballot *ballot, const char *address);

/* Whether the member can do the coordinator's work: it has the state's layout, stays in touch
 * with etcd, and reaches every server that most members do. */
bool record_is_fit(const json_t *record, const json_t *state);
