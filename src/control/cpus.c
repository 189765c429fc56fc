#include "control/cpus.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/slice.h"

/* The word at `index` of a one-line file, or 0 unless it is a number: "max" and -1 are not. */
static uint64_t read_number(const char *directory, const char *name, unsigned index)
{
    char *path = must_format("%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return 0;
    char line[64];
    uint64_t number = 0;
    if (fgets(line, sizeof line, file)) {
        struct slice rest = {line, strcspn(line, "\n")};
        while (index-- > 0)
            slice_next_word(&rest);
        slice_to_number(slice_next_word(&rest), UINT32_MAX, &number);
    }
    (void)fclose(file);
    return number;
}

static unsigned tighter(unsigned a, unsigned b)
{
    return a == 0 || (b != 0 && b < a) ? b : a;
}

static unsigned quota_of(const char *directory, bool is_version_2)
{
    uint64_t quota = read_number(directory, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    uint64_t period =
        read_number(directory, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
    return period == 0 ? 0 : (unsigned)((quota + period - 1) / period);
}

/* A container sees its own cgroup at the mount point, whatever path it is told it has. */
static unsigned quota_along(const char *root, const char *group, bool is_version_2)
{
    char *directory = must_format("%s%s%s", root, is_version_2 ? "" : "/cpu", group);
    char *path = directory + strlen(directory) - strlen(group);
    unsigned quota = quota_of(directory, is_version_2);
    for (char *slash = strrchr(path, '/'); slash; slash = strrchr(path, '/')) {
        *slash = '\0';
        quota = tighter(quota, quota_of(directory, is_version_2));
    }
    free(directory);
    return quota;
}

unsigned cpus_quota(const char *membership, const char *root)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return 0;
    unsigned quota = 0;
    char line[4096];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        while (group && controllers) {
            const char *controller = strsep(&controllers, ",");
            if (controller[0] == '\0' || strcmp(controller, "cpu") == 0)
                quota = tighter(quota, quota_along(root, group, controller[0] == '\0'));
        }
    }
    (void)fclose(file);
    return quota;
}

unsigned cpus_available(void)
{
    cpu_set_t allowed;
    unsigned count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                         ? (unsigned)CPU_COUNT(&allowed)
                         : CPU_SETSIZE;
    return tighter(count, cpus_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}
