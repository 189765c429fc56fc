#include "admin/process_metrics.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"

static void put(FILE *out, const char *name, const char *type, const char *help, double value)
{
    fprintf(out, "# HELP process_%s %s\n# TYPE process_%s %s\nprocess_%s %.15g\n", name, help, name,
            type, name, value);
}

static void put_memory(FILE *out)
{
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return;
    char line[128];
    if (fgets(line, sizeof line, file)) {
        double page = (double)sysconf(_SC_PAGESIZE);
        char *rest;
        put(out, "virtual_memory_bytes", "gauge", "The size of the address space.",
            page * strtod(line, &rest));
        put(out, "resident_memory_bytes", "gauge", "Memory that the process has in RAM.",
            page * strtod(rest, NULL));
    }
    fclose(file);
}

/* Since Linux 6.2 the folder's size is the count, which spares listing every client's socket. */
static long count_descriptors(void)
{
    struct stat about;
    if (stat(DESCRIPTORS, &about) == 0 && about.st_size > 0)
        return about.st_size;
    DIR *folder = opendir(DESCRIPTORS);
    if (!folder)
        return -1;
    long count = -1; /* for the folder's own */
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

void process_metrics_write(FILE *out, time_t started)
{
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    put(out, "cpu_seconds_total", "counter", "User and system CPU time of all threads.",
        (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9);
    put_memory(out);
    long descriptors = count_descriptors();
    if (descriptors >= 0)
        put(out, "open_fds", "gauge", "Open file descriptors.", (double)descriptors);
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    put(out, "max_fds", "gauge", "The limit on them.", (double)limit.rlim_cur);
    put(out, "start_time_seconds", "gauge", "When the process started.", (double)started);
}
