/* Loaded with LD_PRELOAD, this fails chosen allocations or system calls with ENOMEM, the libraries'
 * own included. The file that SHORTAGE_PLAN names says which, and may change at any time. The other
 * end is tests/integration/harness/shortage.py. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum scope {
    ALLOCATIONS = 1,
    SYSTEM_CALLS = 2,
    MAIN_THREAD = 4,
    OTHER_THREADS = 8,
    WATCHING = 16,     /* of the system calls, epoll_ctl alone */
    MAKING_LOOPS = 32, /* both of libevent's tries to make an epoll set */
};

static struct plan {
    _Atomic int64_t count; /* of the calls in scope so far */
    _Atomic int64_t first; /* of those that fail, from 1 */
    _Atomic int64_t last;
    _Atomic int64_t scope;
} * plan;

static void stand_down(void *unused)
{
    (void)unused;
    plan->scope = 0;
}

/* What it registers for the main thread runs before anything else in exit. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the name is glibc's. */
int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *library);

__attribute__((constructor)) static void map_plan(void)
{
    /* A coverage build allocates as it exits, to write its counts. */
    __cxa_thread_atexit_impl(stand_down, NULL, (void *)&plan);
    const char *path = getenv("SHORTAGE_PLAN");
    int file = path ? open(path, O_RDWR) : -1;
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        abort();
    close(file);
}

static bool fails(enum scope kind)
{
    if (!plan || !(plan->scope & kind) ||
        !(plan->scope & (gettid() == getpid() ? MAIN_THREAD : OTHER_THREADS)))
        return false;
    int64_t number = ++plan->count;
    if (number < plan->first || number > plan->last)
        return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(kind, failure, type, name, parameters, ...)                                           \
    type name parameters                                                                           \
    {                                                                                              \
        static __typeof__(name) *_Atomic real;                                                     \
        if (!real)                                                                                 \
            real = dlsym(RTLD_NEXT, #name);                                                        \
        return fails(kind) ? (failure) : real(__VA_ARGS__);                                        \
    }
#define ALLOCATION(...) WRAP(ALLOCATIONS, NULL, void *, __VA_ARGS__)
#define SYSTEM_CALL(...) WRAP(SYSTEM_CALLS, -1, __VA_ARGS__)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
/* clang-format off */

/* The C library's other allocators, such as strdup, call these. */
ALLOCATION(malloc, (size_t size), size)
ALLOCATION(calloc, (size_t count, size_t size), count, size)
ALLOCATION(realloc, (void *old, size_t size), old, size)

SYSTEM_CALL(int, socket, (int family, int type, int protocol), family, type, protocol)
SYSTEM_CALL(int, bind, (int s, __CONST_SOCKADDR_ARG address, socklen_t size), s, address, size)
SYSTEM_CALL(int, listen, (int s, int backlog), s, backlog)
SYSTEM_CALL(int, connect, (int s, __CONST_SOCKADDR_ARG address, socklen_t size), s, address, size)
SYSTEM_CALL(int, accept4, (int s, __SOCKADDR_ARG peer, socklen_t *size, int flags),
            s, peer, size, flags)
SYSTEM_CALL(ssize_t, recv, (int s, void *to, size_t size, int flags), s, to, size, flags)
SYSTEM_CALL(ssize_t, send, (int s, const void *from, size_t size, int flags), s, from, size, flags)
SYSTEM_CALL(ssize_t, sendmsg, (int s, const struct msghdr *message, int flags), s, message, flags)
SYSTEM_CALL(int, eventfd, (unsigned count, int flags), count, flags)
SYSTEM_CALL(int, signalfd, (int old, const sigset_t *signals, int flags), old, signals, flags)
SYSTEM_CALL(int, getpeername, (int s, __SOCKADDR_ARG peer, socklen_t *size), s, peer, size)
SYSTEM_CALL(int, getifaddrs, (struct ifaddrs **found), found)
SYSTEM_CALL(int, fstat64, (int file, struct stat64 *status), file, status)
SYSTEM_CALL(ssize_t, read, (int file, void *to, size_t size), file, to, size)
SYSTEM_CALL(int, chmod, (const char *path, mode_t mode), path, mode)
SYSTEM_CALL(int, inotify_init1, (int flags), flags)
SYSTEM_CALL(int, inotify_add_watch, (int set, const char *path, uint32_t mask), set, path, mask)
SYSTEM_CALL(int, sched_getaffinity, (pid_t id, size_t size, cpu_set_t *set), id, size, set)
WRAP(SYSTEM_CALLS, NULL, FILE *, fopen64, (const char *path, const char *mode), path, mode)
WRAP(SYSTEM_CALLS, MAP_FAILED, void *, mmap64,
     (void *at, size_t size, int access, int flags, int file, off64_t offset),
     at, size, access, flags, file, offset)
WRAP(SYSTEM_CALLS | MAKING_LOOPS, -1, int, epoll_create1, (int flags), flags)
WRAP(MAKING_LOOPS, -1, int, epoll_create, (int size), size)
/* Only an addition takes memory. */
WRAP(change == EPOLL_CTL_ADD ? SYSTEM_CALLS | WATCHING : 0, -1, int, epoll_ctl,
     (int set, int change, int s, struct epoll_event *event), set, change, s, event)
WRAP(SYSTEM_CALLS, ENOMEM, int, pthread_create,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     thread, attributes, run, argument)

/* clang-format on */

/* An error path that closes a descriptor twice could close another thread's socket. */
int close(int descriptor)
{
    long result = syscall(SYS_close, descriptor);
    if (result < 0 && errno == EBADF && descriptor >= 0)
        abort();
    return (int)result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
