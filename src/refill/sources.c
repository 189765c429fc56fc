#include "refill/sources.h"

#include <xxhash.h>

#include "route/snapshot.h"
#include "server/server.h"

static void note_missing(struct source_survey *survey, const char *name, const char *cause,
                         bool may_come)
{
    survey->missing = name;
    survey->cause = cause;
    survey->may_come |= may_come;
}

static void consider(struct source_survey *survey, const struct source_question *question,
                     int number, enum source_round round)
{
    const struct endpoint *endpoint = &question->snapshot->endpoints[number];
    const struct server *server = endpoint->server;
    bool is_listed = question->listed && (question->listed[number] & round);
    bool can_list = dialect_has(&server->dialect, CAN_LIST);
    if (round == ROUND_TARGETS && !can_list)
        return;
    survey->total++;
    survey->done += is_listed;
    if (is_listed)
        return;
    if (endpoint->is_out || endpoint->is_pending) {
        note_missing(survey, server->name, "is out", true);
    } else if (!can_list) {
        note_missing(survey, server->name, "cannot list its keys", false);
    } else if (server->standing == STANDING_STALE) {
        note_missing(survey, server->name, "has to be purged", true);
    } else if (survey->next == SERVER_MAP_NO_ENDPOINT) {
        survey->next = number;
        survey->round = round;
    }
}

static void consider_earlier_owners(struct source_survey *survey,
                                    const struct source_question *question, unsigned pool)
{
    const struct snapshot *snapshot = question->snapshot;
    for (const struct handover *handover = snapshot->handovers;
         handover < snapshot->handovers + snapshot->handover_count; handover++) {
        if (!handover_phase_is_readable(handover->phases[pool]))
            continue;
        bool is_any = !server_map_routes_alike(&handover->map, &snapshot->map);
        int earlier = server_map_namesake(&snapshot->map, pool, &handover->map);
        HANDOVER_EACH_MEMBER (handover, at) {
            if (is_any || (int)at.pool == earlier)
                consider(survey, question, server_map_endpoint(&handover->map, at),
                         ROUND_EARLIER_OWNERS);
        }
    }
}

static void consider_owners(struct source_survey *survey, const struct source_question *question,
                            unsigned pool)
{
    const struct config_pool *zone = &question->snapshot->config->pools[pool];
    for (size_t i = 0; i < zone->server_count; i++) {
        int endpoint = question->snapshot->map.endpoints[pool][i];
        if (endpoint == SERVER_MAP_NO_ENDPOINT || zone->servers[i].left_at != 0)
            note_missing(survey, zone->servers[i].address.text, "is not in DNS", true);
        else
            consider(survey, question, endpoint, ROUND_OWNERS);
    }
}

/* Whether it has every key, and can say which. */
static bool is_whole(const struct source_question *question, unsigned pool)
{
    struct source_survey survey = {.next = SERVER_MAP_NO_ENDPOINT};
    consider_owners(&survey, question, pool);
    bool is_complete = survey.total > 0 && !survey.missing;
    MEMBERS_EACH (question->members, member)
        is_complete &= member->pool != pool ||
                       (member->standing == STANDING_COMPLETE && member->mark.state != FILL_GAP);
    return is_complete;
}

/* One whole zone is enough. */
static unsigned choose_zones(const struct source_question *question, unsigned count)
{
    unsigned zones = 0;
    for (unsigned zone = 0; zone < count; zone++) {
        unsigned bit = 1U << zone;
        if (!(question->target_zones & bit) && is_whole(question, question->first + zone))
            return bit;
        zones |= question->target_zones != bit ? bit : 0;
    }
    return zones;
}

struct source_survey sources_survey(const struct source_question *question)
{
    struct source_survey survey = {.next = SERVER_MAP_NO_ENDPOINT};
    unsigned count = config_zone_span(&question->snapshot->config->pools[question->first]);
    unsigned zones = choose_zones(question, count);
    MEMBERS_EACH (question->members, member) {
        if (zones != 0 && member_is_claimed(member, question->claim) &&
            member->mark.state == FILL_FILLING)
            consider(&survey, question, member->endpoint, ROUND_TARGETS);
    }
    for (unsigned zone = 0; zone < count; zone++) {
        if (zones & 1U << zone)
            consider_earlier_owners(&survey, question, question->first + zone);
    }
    for (unsigned zone = 0; zone < count; zone++) {
        if (zones & 1U << zone)
            consider_owners(&survey, question, question->first + zone);
    }
    return survey;
}

uint64_t sources_fingerprint(const struct snapshot *snapshot, unsigned first)
{
    const struct server_map *map = &snapshot->map;
    uint64_t hash = 0;
    for (unsigned pool = first; pool < first + config_zone_span(&map->config->pools[first]);
         pool++) {
        uintptr_t placement = (uintptr_t)ring_set_placement(map->ring_set, pool);
        hash = XXH3_64bits_withSeed(&placement, sizeof placement, hash);
        hash = XXH3_64bits_withSeed(map->endpoints[pool],
                                    map->config->pools[pool].server_count * sizeof(int), hash);
    }
    return hash;
}
