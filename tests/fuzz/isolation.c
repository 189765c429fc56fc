#include "isolation.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/schema/tls_context.h"
#include "fuzz.h"

struct slice isolated_answers;
int (*isolated_connector)(int socket);
static char own_path[32];

/* Linked in place of config/schema/tls_context.c, which reads certificates and keys. */
SSL_CTX *tls_context_new(const struct config_tls *tls, bool is_listener, const struct node *node,
                         struct report *report)
{
    (void)tls, (void)is_listener, (void)node, (void)report;
    static SSL_CTX *context;
    if (!context)
        context = must(SSL_CTX_new(TLS_method()));
    SSL_CTX_up_ref(context);
    return context;
}

/* The linker's --wrap sends the product's calls here. libc opens a socket to list the interfaces,
 * and to find the one that an address such as fe80::1%eth0 names. */
__typeof__(getifaddrs) __wrap_getifaddrs;
__typeof__(getaddrinfo) __wrap_getaddrinfo, __real_getaddrinfo;
int __wrap_connect(int socket, const struct sockaddr *address, socklen_t size);
__typeof__(__wrap_connect) __real_connect;
int __wrap_open64(const char *path, int flags, ...);
__typeof__(__wrap_open64) __real_open64;

int __wrap_getifaddrs(struct ifaddrs **interfaces)
{
    *interfaces = NULL;
    return 0;
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    CHECK(hints->ai_flags & AI_NUMERICHOST);
    return strchr(host, '%') ? EAI_NONAME : __real_getaddrinfo(host, service, hints, found);
}

int __wrap_connect(int socket, const struct sockaddr *address, socklen_t size)
{
    struct slice *rest = &isolated_answers;
    errno = ECONNREFUSED;
    if (isolated_connector)
        return isolated_connector(socket);
    if (!rest->data)
        return __real_connect(socket, address, size);
    if (rest->size == 0)
        return -1;
    const char *end = memmem(rest->data, rest->size, "\xff\xff", 2);
    size_t count = end ? (size_t)(end - rest->data) : rest->size;
    /* A file reads as a connection does, and takes no requests. */
    int file = memfd_create("answers", MFD_CLOEXEC);
    CHECK(pwrite(file, rest->data, count, 0) == (ssize_t)count && dup2(file, socket) == socket);
    *rest = slice_after(*rest, count + (end ? 2 : 0));
    return close(file);
}

/* Any other file, which can only be a password's, holds its own name. */
int __wrap_open64(const char *path, int flags, ...)
{
    CHECK((flags & O_ACCMODE) == O_RDONLY);
    if (strcmp(path, own_path) == 0)
        return __real_open64(path, flags);
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    int file = memfd_create("password", MFD_CLOEXEC);
    CHECK(pwrite(file, name, strlen(name), 0) >= 0);
    return file;
}

static void fix_environment(void)
{
    CHECK(clearenv() == 0 && setenv("EMPTY", "", 1) == 0 && setenv("PORT", "11301", 1) == 0 &&
          setenv("SERVERS", "a:1, b:2\n${c}", 1) == 0);
}

const char *isolated_file(struct slice text)
{
    static int file = -1;
    if (file < 0) {
        file = memfd_create("configuration", MFD_CLOEXEC);
        snprintf(own_path, sizeof own_path, "/proc/self/fd/%d", file);
        fix_environment();
    }
    CHECK(pwrite(file, text.data, text.size, 0) == (ssize_t)text.size);
    CHECK(ftruncate(file, (off_t)text.size) == 0);
    return own_path;
}

struct config *isolated_load(struct slice text, struct config_notes *notes)
{
    return config_load(&(struct config_source){.path = isolated_file(text)}, notes);
}
