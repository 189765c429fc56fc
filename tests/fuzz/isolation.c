#include "isolation.h"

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

static void fix_environment(void)
{
    CHECK(clearenv() == 0 && setenv("EMPTY", "", 1) == 0 && setenv("PORT", "11301", 1) == 0 &&
          setenv("SERVERS", "a:1, b:2\n${c}", 1) == 0);
}

const char *isolated_file(struct slice text)
{
    static char path[32];
    static int file = -1;
    if (file < 0) {
        file = memfd_create("configuration", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        fix_environment();
    }
    CHECK(pwrite(file, text.data, text.size, 0) == (ssize_t)text.size);
    CHECK(ftruncate(file, (off_t)text.size) == 0);
    return path;
}

struct config *isolated_load(struct slice text, struct config_notes *notes)
{
    return config_load(&(struct config_source){.path = isolated_file(text)}, notes);
}
