#include "proxy/look.h"

#include "protocol/reply.h"

int look_source(const struct looker *looker)
{
    const struct destination *destination = &looker->errand.destination;
    return looker->other < destination->other_count ? destination->others[looker->other].endpoint
                                                    : VIEW_NO_ENDPOINT;
}

int look_next_source(struct looker *looker)
{
    struct errand *errand = &looker->errand;
    for (int source; (source = look_source(looker)) != VIEW_NO_ENDPOINT; looker->other++) {
        if (!errand->destination.others[looker->other].is_readable)
            continue;
        enum journal_verdict verdict = errand_check(errand, source);
        if (verdict == JOURNAL_CLEAN || verdict == JOURNAL_STALE_IF_OLD) {
            errand_identify(errand, source);
            return source;
        }
    }
    return VIEW_NO_ENDPOINT;
}

static void on_reply(struct errand *errand, const struct reply *reply);

static void ask_next(struct looker *looker)
{
    int source = look_next_source(looker);
    if (source == VIEW_NO_ENDPOINT) {
        looker->after_looking(&looker->errand);
        return;
    }
    struct request request;
    request_init_gets(&request, looker->errand.owner->key);
    errand_send(&looker->errand, source, &request, on_reply);
}

static void on_reply(struct errand *errand, const struct reply *reply)
{
    struct looker *looker = CONTAINER_OF(errand, struct looker, errand);
    if (!reply || reply_is_error(reply) || !errand_trusts(errand, look_source(looker))) {
        if (looker->is_for_write)
            errand_condemn(errand, look_source(looker));
    } else if (errand_is_hit(errand, reply) && !errand_finds_old(errand, reply)) {
        looker->after_looking(errand);
        return;
    }
    looker->other++;
    ask_next(looker);
}

void look_elsewhere(struct looker *looker, errand_step *then)
{
    looker->other = 0;
    looker->after_looking = then;
    ask_next(looker);
}
