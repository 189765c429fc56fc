#include "proxy/clean.h"

#include "protocol/reply.h"

static void finish(struct errand *errand, bool is_clean)
{
    errand->is_home_clean = is_clean;
    if (is_clean)
        journal_note_deleted(errand_journal(errand, errand->destination.home), errand->owner->key,
                             errand->finding.ticket, errand->keeps_key);
    errand->after_cleaning(errand);
}

static void on_deleted(struct errand *errand, const struct reply *reply)
{
    finish(errand, reply && !reply_is_error(reply));
}

static void on_read(struct errand *errand, const struct reply *reply)
{
    if (!errand_is_hit(errand, reply) || !errand_finds_old(errand, reply)) {
        on_deleted(errand, reply);
        return;
    }
    struct request request;
    request_init_delete_by_cas(&request, errand->owner->key, reply_cas(reply));
    errand_send(errand, errand->destination.home, &request, on_deleted);
}

void clean_home(struct errand *errand, errand_step *then)
{
    int home = errand->destination.home;
    enum journal_verdict verdict = errand_check(errand, home);
    if (verdict == JOURNAL_STALE && errand->keeps_key &&
        !journal_note_deleting(errand_journal(errand, home), errand->owner->key))
        verdict = JOURNAL_CLEAN;
    errand->is_home_clean = verdict == JOURNAL_CLEAN;
    errand->after_cleaning = then;
    if (verdict == JOURNAL_STALE) {
        errand_delete(errand, home, on_deleted);
    } else if (verdict == JOURNAL_STALE_IF_OLD) {
        struct request request;
        request_init_gets(&request, errand->owner->key);
        errand_send(errand, home, &request, on_read);
    } else {
        then(errand);
    }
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

bool clean_start(struct router *router, struct call *owner, unsigned pool, int endpoint,
                 enum journal_role role)
{
    struct destination destination = {
        .pool = pool, .owner = endpoint, .home = endpoint, .is_guest = role == JOURNAL_AS_GUEST};
    return errand_new(router, owner, &destination, sizeof(struct errand), lock);
}
