/* Tells the log, the service manager and the status pages of the start and of each change. News of
 * a change waits until every worker has it. The control thread only. */
#pragma once

#include "admin/status.h"

struct config_source;

/* Starts zeroed, but for the first four fields. */
struct announcer {
    const struct config_source *source;
    unsigned threads;
    unsigned threads_setting; /* as it was at the start */
    char *state_dir;          /* the same; owned */
    char *cluster_name;       /* the same */
    int64_t cluster_lease;
    struct status_history history;
    char *load; /* these two wait to be said */
    char *discoveries;
};

void announcer_fini(struct announcer *announcer);

/* `before` is the ring set that is being replaced, or NULL at the start. */
void announcer_note_load(struct announcer *announcer, const struct ring_set *before,
                         const struct ring_set *ring_set);
/* What was logged about that load, a line each. */
void announcer_note_warnings(struct announcer *announcer, const char *warnings);
/* Like announcer_note_load, for any change. Takes `handover`, which may be NULL. */
void announcer_note_change(struct announcer *announcer, const struct ring_set *before,
                           const struct ring_set *ring_set, char *handover);
/* Every worker has the change. */
void announcer_speak(struct announcer *announcer);

/* These speak at once. */
void announcer_fail_reload(struct announcer *announcer, const char *errors);
void announcer_fail_upgrade(struct announcer *announcer, const char *reason);
void announcer_drop_load(const struct announcer *announcer);
