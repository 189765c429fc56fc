/* Preloaded into mcring, it makes the disk of `state_dir` misbehave. Only the thread that writes
 * the state is affected.
 *
 * FAULTY_DISK names a file, which is read before each call that changes the disk. It may hold
 * `full`, `read-only`, `slow`, or a number of calls after which the process is killed. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAULT_SIZE 16

static bool has_fault(char fault[FAULT_SIZE])
{
    char thread[16] = "";
    const char *path = getenv("FAULTY_DISK");
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    FILE *file = path && strcmp(thread, "mcring-state") == 0 ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    bool has_one = fgets(fault, FAULT_SIZE, file) != NULL;
    (void)fclose(file);
    return has_one;
}

/* Returns true, with errno set, if the call is to fail. */
static bool fails(bool takes_room)
{
    static long calls;
    char fault[FAULT_SIZE];
    while (has_fault(fault)) {
        errno = strcmp(fault, "full") == 0 ? ENOSPC : EROFS;
        if (strcmp(fault, "full") == 0)
            return takes_room;
        if (strcmp(fault, "read-only") == 0)
            return true;
        if (strcmp(fault, "slow") != 0) {
            if (calls++ == strtol(fault, NULL, 10))
                kill(getpid(), SIGKILL);
            return false;
        }
        usleep(10000);
    }
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

int openat(int folder, const char *name, int flags, ...)
{
    va_list values;
    va_start(values, flags);
    int mode = flags & O_CREAT ? va_arg(values, int) : 0;
    va_end(values);
    return fails(false) ? -1 : (int)syscall(SYS_openat, folder, name, flags, mode);
}

/* A file gets its text in two halves, so that a kill can leave one. */
ssize_t write(int file, const void *bytes, size_t size)
{
    char fault[FAULT_SIZE];
    bool is_file = has_fault(fault) && lseek(file, 0, SEEK_CUR) >= 0 && size > sizeof(long);
    if (is_file && fails(true))
        return -1;
    return syscall(SYS_write, file, bytes,
                   is_file && lseek(file, 0, SEEK_CUR) == 0 ? size / 2 : size);
}

int fsync(int file)
{
    return fails(false) ? -1 : (int)syscall(SYS_fsync, file);
}

int renameat(int from, const char *name, int to, const char *new_name)
{
    return fails(false) ? -1 : (int)syscall(SYS_renameat2, from, name, to, new_name, 0);
}

int unlinkat(int folder, const char *name, int flags)
{
    return fails(false) ? -1 : (int)syscall(SYS_unlinkat, folder, name, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
