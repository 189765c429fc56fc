#include "protocol/effect.h"

#include <time.h>

#include "base/inlining.h"
#include "protocol/cas.h"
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

ALWAYS_INLINE enum effect effect_of(const struct request *request)
{
    const struct verb *verb = request->verb;
    if (verb->syntax == SYNTAX_META)
        return effect_of_meta(request);
    return verb->effect == EFFECT_TOUCH ? effect_of_touch(request->exptime) : verb->effect;
}

ALWAYS_INLINE bool effect_is_repeatable(const struct request *request)
{
    if (!request->verb->fetches_value || request->verb->touches)
        return false;
    /* The others change the item, or tell whether it has been read. */
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (!strchr("cfkOstuv", request->flags[i].letter))
            return false;
    }
    return true;
}

/* The place for a flag of an `ms`. A server refuses a line with a flag too many, and then runs its
 * value as a command. A full line therefore gives up a flag that `ms` ignores. If it has none, it
 * has some that no server knows, and `spare` is returned. */
static struct meta_flag *place_for(struct request *request, char letter, struct meta_flag *spare)
{
    const struct meta_flag *flag = request_flag(request, letter);
    if (flag)
        return &request->flags[flag - request->flags];
    if (request->flag_count + request->base64 < META_FLAGS_MAX)
        return &request->flags[request->flag_count++];
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (strchr("fhltuvDJR", request->flags[i].letter))
            return &request->flags[i];
    }
    return spare;
}

static void set_flag(struct request *request, struct meta_flag flag)
{
    struct meta_flag spare;
    *place_for(request, flag.letter, &spare) = flag;
}

static void remove_flag(struct request *request, char letter)
{
    const struct meta_flag *flag = request_flag(request, letter);
    if (!flag)
        return;
    size_t index = (size_t)(flag - request->flags);
    memmove(&request->flags[index], flag + 1, (--request->flag_count - index) * sizeof *flag);
}

/* The mode of an `ms`, or 0 for any other request. */
static char store_mode(const struct request *request)
{
    const struct meta_flag *mode = request_flag(request, 'M');
    if (request->verb->id != VERB_MS)
        return 0;
    return (char)(mode ? mode->text.data[0] : 'S');
}

bool effect_is_add(const struct request *request)
{
    return request->verb->id == VERB_ADD || store_mode(request) == 'E';
}

static bool is_set(const struct request *request)
{
    return request->verb->id == VERB_SET ||
           (store_mode(request) == 'S' && !request_flag(request, 'C'));
}

bool effect_creates(const struct request *request)
{
    return is_set(request) || effect_is_add(request) || request_flag(request, 'N');
}

void effect_forbid_creation(struct request *request, bool has_cas)
{
    struct meta_flag mode = {.letter = 'M', .argument = META_TEXT};
    remove_flag(request, 'N');
    if (request->verb->id == VERB_SET) {
        request->verb = &verbs[VERB_REPLACE];
    } else if (request->verb->id == VERB_ADD && !has_cas) {
        request->verb = &verbs[VERB_APPEND];
        request->value = SLICE("");
    } else if (request->verb->id == VERB_ADD) {
        request->verb = &verbs[VERB_CAS];
        request->number = CAS_OF_NO_ITEM;
    } else if (is_set(request)) {
        mode.text = SLICE("R");
        set_flag(request, mode);
    } else if (effect_is_add(request) && !has_cas) {
        mode.text = SLICE("A");
        set_flag(request, mode);
        request->value = SLICE("");
    } else if (effect_is_add(request)) {
        mode.text = SLICE("S");
        set_flag(request, mode);
        remove_flag(request, 'I');
        set_flag(request, (struct meta_flag){'C', META_NUMBER, .number = CAS_OF_NO_ITEM});
    }
}

static void limit(int32_t *lifetime, int32_t seconds)
{
    if (seconds_left(*lifetime) > seconds)
        *lifetime = seconds;
}

void effect_limit_lifetime(struct request *request, int32_t seconds)
{
    const struct verb *verb = request->verb;
    if (verb->syntax == SYNTAX_STORE || verb->effect == EFFECT_TOUCH)
        limit(&request->exptime, seconds);
    if (verb->id == VERB_MS && !request_flag(request, 'T'))
        set_flag(request, (struct meta_flag){.letter = 'T', .argument = META_LIFETIME});
    for (unsigned i = 0; i < request->flag_count; i++) {
        if (request->flags[i].letter == 'T' || request->flags[i].letter == 'N')
            limit(&request->flags[i].lifetime, seconds);
    }
}
