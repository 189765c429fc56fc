/* The CPU quota behind `threads: auto`, read from a made-up cgroup tree. */
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "control/cpus.h"

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void the_tightest_quota_on_the_way_up_counts(void **state)
{
    (void)state;
    mkdir("pod", 0700);
    mkdir("pod/box", 0700);
    put("v2", "0::/pod/box\n");
    put("pod/box/cpu.max", "max 100000\n");
    assert_int_equal(cpus_quota("v2", "."), 0);
    put("pod/cpu.max", "250000 100000\n");
    assert_int_equal(cpus_quota("v2", "."), 3);
    put("pod/box/cpu.max", "50000 100000\n");
    assert_int_equal(cpus_quota("v2", "."), 1);
}

static void a_version_1_container_finds_its_quota_at_the_mount_point(void **state)
{
    (void)state;
    mkdir("cpu", 0700);
    put("v1", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    put("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cpus_quota("v1", "."), 0);
    put("cpu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(cpus_quota("v1", "."), 2);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(void)
{
    char directory[] = "/tmp/mcring-cpus-XXXXXX";
    if (!mkdtemp(directory) || chdir(directory) != 0)
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_on_the_way_up_counts),
        cmocka_unit_test(a_version_1_container_finds_its_quota_at_the_mount_point),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
