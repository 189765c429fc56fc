#include "proxy/clean.h"

#include "protocol/reply.h"

static void on_deleted(struct errand *errand, const struct reply *reply)
{
    errand->is_home_clean = reply && !reply_is_error(reply);
    if (errand->is_home_clean)
        journal_note_deleted(errand_journal(errand, errand->destination.home), errand->owner->key,
                             errand->ticket, errand->keeps_key);
    errand->after_cleaning(errand);
}

void clean_home(struct errand *errand, errand_step *then)
{
    enum journal_verdict verdict = errand_check(errand, errand->destination.home);
    if (verdict == JOURNAL_STALE && errand->keeps_key &&
        !journal_note_deleting(errand_journal(errand, errand->destination.home),
                               errand->owner->key))
        verdict = JOURNAL_CLEAN;
    errand->is_home_clean = verdict == JOURNAL_CLEAN;
    errand->after_cleaning = then;
    if (verdict == JOURNAL_STALE)
        errand_delete(errand, errand->destination.home, on_deleted);
    else
        then(errand);
}

static void conclude(struct errand *errand)
{
    errand_end(errand, errand->is_home_clean ? &reply_ok : NULL);
}

static void clean(struct errand *errand)
{
    clean_home(errand, conclude);
}

static void lock(struct errand *errand)
{
    errand_lock(errand, clean);
}

bool clean_start(struct router *router, struct call *owner, unsigned pool, int endpoint)
{
    struct destination destination = {.pool = pool, .owner = endpoint, .home = endpoint};
    return errand_new(router, owner, &destination, sizeof(struct errand), lock);
}
