#include "workload.h"

#include <string.h>

#include "base/slice.h"

/* clang-format off */
const struct workload workloads[] = {
    /* name      connections  depth  keys_per_get  value_size  key_count  is_binary */
    {"single",   1,           1,     1,            100,        10000,     false},
    {"rpc",      64,          1,     1,            100,        10000,     false},
    {"pipeline", 16,          32,    1,            100,        10000,     false},
    {"multiget", 16,          1,     50,           100,        10000,     false},
    {"large",    16,          1,     1,            100000,     256,       false},
    {"binary",   16,          1,     50,           100,        10000,     true},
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
