#include "route/zone_order.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "config/config.h"

/* The last step of SplitMix64. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* The highest score comes first. */
unsigned zone_order(const struct config_pool *first, struct slice key, uint8_t *order)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);
    uint64_t scores[CONFIG_ZONES_MAX];
    unsigned count = config_zone_span(first);
    for (unsigned zone = 0; zone < count; zone++) {
        uint64_t score = mix(hash ^ first[zone].zone_seed);
        unsigned place = zone;
        for (; place > 0 && scores[place - 1] < score; place--) {
            scores[place] = scores[place - 1];
            order[place] = order[place - 1];
        }
        scores[place] = score;
        order[place] = (uint8_t)zone;
    }
    return count;
}
