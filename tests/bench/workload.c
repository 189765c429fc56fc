#include "workload.h"

#include <string.h>

#include "base/slice.h"

/* clang-format off */
const struct workload workloads[] = {
    /* name, connections, depth, keys_per_get, value_size_min and _max, key_count,
     * requests_per_set, keys_per_miss, is_skewed, dialect */
    {"single",    1,  1,    1,    100,    100, 10000, 11, 0, false, DIALECT_CLASSIC},
    {"rpc",      64,  1,    1,    100,    100, 10000, 11, 0, false, DIALECT_CLASSIC},
    {"pipeline", 16, 32,    1,    100,    100, 10000, 11, 0, false, DIALECT_CLASSIC},
    {"multiget", 16,  1,   50,    100,    100, 10000, 11, 0, false, DIALECT_CLASSIC},
    {"large",    16,  1,    1, 100000, 100000,   256, 11, 0, false, DIALECT_CLASSIC},
    {"mixed",    32,  4,    1,     30,  50000, 10000, 11, 0, true,  DIALECT_CLASSIC},
    {"misses",   16, 32,    1,    100,    100, 10000, 11, 2, false, DIALECT_CLASSIC},
    {"writes",   16, 32,    1,    100,    100, 10000,  2, 0, false, DIALECT_CLASSIC},
    {"meta",     16,  1,   32,    100,    100, 10000, 11, 5, false, DIALECT_META},
    {"binary",   16,  1,   50,    100,    100, 10000, 11, 0, false, DIALECT_BINARY},
    /* One connection: with 40 servers, two would fill their core and hide the proxy's time. */
    {"long",      1,  1, 1000,    100,    100, 10000, 11, 0, false, DIALECT_CLASSIC},
};
/* clang-format on */
const size_t workload_count = COUNT_OF(workloads);

const struct workload *workload_find(const char *name)
{
    for (size_t i = 0; i < workload_count; i++) {
        if (strcmp(workloads[i].name, name) == 0)
            return &workloads[i];
    }
    return NULL;
}
