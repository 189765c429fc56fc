#include "admin/status_stand_ins.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "plan/survey.h"
#include "report/json.h"
#include "route/snapshot.h"

#define SAMPLE_SIZE 4000
/* Finding a stand-in can take time in proportion to the number of servers. */
#define LOOKS_MAX 1000000

struct guest {
    unsigned owner;
    int stand_in;
};

static bool is_usable(void *context, unsigned server)
{
    return ((const int *)context)[server] != SERVER_MAP_NO_ENDPOINT;
}

static bool is_replaced(const struct snapshot *snapshot, unsigned pool, unsigned server)
{
    return snapshot->map.endpoints[pool][server] != SERVER_MAP_NO_ENDPOINT &&
           !is_usable(snapshot->homes[pool], server);
}

static bool needs_sample(const struct snapshot *snapshot, unsigned pool, int spare)
{
    const struct config_pool *pools = snapshot->config->pools;
    bool is_needed = false;
    bool is_offered = false;
    for (unsigned i = 0; i < pools[pool].server_count; i++)
        is_needed |= is_replaced(snapshot, pool, i);
    for (unsigned i = 0; spare != CONFIG_NO_POOL && i < pools[spare].server_count; i++)
        is_offered |= is_usable(snapshot->homes[spare], i);
    return is_needed && is_offered;
}

/* Returns how many guests it has found. */
static size_t sample(const struct snapshot *snapshot, unsigned pool, unsigned spare,
                     struct guest guests[SAMPLE_SIZE])
{
    const struct ring_set *ring_set = snapshot->map.ring_set;
    size_t most = LOOKS_MAX / snapshot->config->pools[spare].server_count;
    struct survey survey;
    survey_init(&survey, "", "");
    size_t count = 0;
    for (unsigned i = 0; i < SAMPLE_SIZE && count < most; i++) {
        struct slice key = survey_key(&survey, i);
        unsigned owner = ring_set_locate(ring_set, (int)pool, key).server;
        if (is_replaced(snapshot, pool, owner))
            guests[count++] =
                (struct guest){owner, placement_stand_in(ring_set_placement(ring_set, spare), key,
                                                         is_usable, snapshot->homes[spare])};
    }
    return count;
}

static json_t *list_json(const struct config_pool *spare, unsigned owner,
                         const struct guest *guests, size_t count)
{
    unsigned *keys = must_calloc(spare->server_count, sizeof *keys);
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        if (guests[i].owner == owner && guests[i].stand_in >= 0) {
            keys[guests[i].stand_in]++;
            total++;
        }
    }
    json_t *list = must(json_array());
    for (size_t i = 0; i < spare->server_count; i++) {
        if (keys[i] == 0)
            continue;
        /* clang-format off */
        json_array_append_new(list, must(json_pack("{so so so sf}",
            "pool", json_of_text(spare->name),
            "address", json_of_text(spare->servers[i].address.text),
            "name", json_of_text(spare->servers[i].name),
            "share", keys[i] / total)));
        /* clang-format on */
    }
    free(keys);
    return list;
}

json_t *status_stand_ins(const struct snapshot *snapshot, unsigned pool)
{
    const struct config_pool *pools = snapshot->config->pools;
    int spare = config_stand_in_pool(snapshot->config, pool);
    bool has_sample = needs_sample(snapshot, pool, spare);
    struct guest guests[SAMPLE_SIZE];
    size_t count = has_sample ? sample(snapshot, pool, (unsigned)spare, guests) : 0;
    json_t *lists = must(json_array());
    for (unsigned i = 0; i < pools[pool].server_count; i++)
        json_array_append_new(lists, has_sample && is_replaced(snapshot, pool, i)
                                         ? list_json(&pools[spare], i, guests, count)
                                         : json_null());
    return lists;
}
