#include "protocol/effect.h"

#include <time.h>

#include "protocol/request.h"

static int64_t seconds_left(int32_t lifetime)
{
    if (lifetime == 0)
        return INT64_MAX;
    return lifetime > LIFETIME_RELATIVE_MAX ? lifetime - time(NULL) : lifetime;
}

int64_t effect_expiry(int32_t lifetime)
{
    return lifetime > LIFETIME_RELATIVE_MAX ? lifetime : time(NULL) + lifetime;
}

/* A lifetime that is already over deletes the item. */
static enum effect effect_of_touch(int32_t lifetime)
{
    return seconds_left(lifetime) > 0 ? EFFECT_TOUCH : EFFECT_UPDATE;
}

static enum effect effect_of_meta(const struct request *request)
{
    if (request->verb->id == VERB_MG) {
        const struct meta_flag *lifetime = request_flag(request, 'T');
        if (request_flag(request, 'N'))
            return EFFECT_UPDATE;
        return lifetime ? effect_of_touch(lifetime->lifetime) : EFFECT_NONE;
    }
    const struct meta_flag *mode = request_flag(request, 'M');
    if (request_flag(request, 'C') || (mode && mode->text.data[0] != 'S'))
        return EFFECT_UPDATE;
    return request->verb->effect;
}

enum effect effect_of(const struct request *request)
{
    const struct verb *verb = request->verb;
    if (verb->syntax == SYNTAX_META)
        return effect_of_meta(request);
    return verb->effect == EFFECT_TOUCH ? effect_of_touch(request->exptime) : verb->effect;
}

static void limit(int32_t *lifetime, int32_t seconds)
{
    if (seconds_left(*lifetime) > seconds)
        *lifetime = seconds;
}

/* A server refuses a line with a flag too many, and then runs its value as a command. A full line
 * therefore gives up a flag that `ms` ignores. If it has none, it has some that no server knows. */
static void spell_out_lifetime(struct request *request)
{
    if (request->flag_count + request->base64 < META_FLAGS_MAX) {
        request_add_lifetime(request, 'T', 0);
        return;
    }
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (strchr("fhltuvDJR", request->flags[i].letter)) {
            request->flags[i] = (struct meta_flag){.letter = 'T', .argument = META_LIFETIME};
            return;
        }
    }
}

void effect_limit_lifetime(struct request *request, int32_t seconds)
{
    const struct verb *verb = request->verb;
    if (verb->syntax == SYNTAX_STORE || verb->effect == EFFECT_TOUCH)
        limit(&request->exptime, seconds);
    if (verb->id == VERB_MS && !request_flag(request, 'T'))
        spell_out_lifetime(request);
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (request->flags[i].letter == 'T' || request->flags[i].letter == 'N')
            limit(&request->flags[i].lifetime, seconds);
    }
}
