#include "plan/survey.h"

#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#define SURVEY_SIZE 1000000
/* Rendezvous hashes each key once for every server, so a large pool gets fewer keys. */
#define RENDEZVOUS_HASHES_MAX 100000000

void survey_init(struct survey *survey, const char *prefix, const char *tag)
{
    snprintf(survey->text, sizeof survey->text, "%.*s%.1sNNNNNNNNNNNNNNNN%.1s", PLACEMENT_TEXT_MAX,
             prefix, tag, *tag ? tag + 1 : "");
    survey->digits_at = strlen(survey->text) - SURVEY_DIGITS - (*tag != '\0');
}

void survey_end_with(struct survey *survey, const char *stop)
{
    size_t size = strlen(survey->text);
    snprintf(survey->text + size, sizeof survey->text - size, "%s", stop);
}

struct slice survey_key(struct survey *room, uint64_t number)
{
    uint64_t bits = XXH64(&number, sizeof number, 0);
    for (size_t i = 0; i < SURVEY_DIGITS; i++, bits >>= 4)
        room->text[room->digits_at + i] = "0123456789abcdef"[bits & 15];
    return slice_of(room->text);
}

unsigned survey_owner_at(const struct placement *placement, struct survey *sample, unsigned step)
{
    if (sample)
        return placement_locate(placement, survey_key(sample, step));
    uint64_t hash = placement_arc_range(placement) * (2 * step + 1) / SURVEY_STEPS / 2;
    return placement_arc_from(placement, (uint32_t)hash).server;
}

uint64_t survey_size(const struct config_pool *pool)
{
    uint64_t affordable = RENDEZVOUS_HASHES_MAX / pool->server_count;
    bool slow = pool->placement.scheme == placement_scheme_find("pymemcache-rendezvous");
    return slow && affordable < SURVEY_SIZE ? affordable : SURVEY_SIZE;
}

double survey_margin(double share, uint64_t size)
{
    return 1.96 * sqrt(share * (1 - share) / (double)size);
}

const char *method_name(enum method method)
{
    static const char *const names[] = {
        [METHOD_EXACT] = "exact", [METHOD_SAMPLED] = "sampled", [METHOD_KEYS] = "keys"};
    return names[method];
}
