#include "base/tls_profile.h"

#include <openssl/ssl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct tls_profile *tls_profile_new(SSL_CTX *context, const char *name)
{
    /* A certificate has neither an IPv6 address's zone nor a name's final dot. */
    size_t size = strcspn(name, "%");
    size -= size > 1 && name[size - 1] == '.';
    struct tls_profile *profile = must_calloc(1, sizeof *profile + size + 1);
    profile->context = context;
    atomic_init(&profile->references, 1);
    memcpy(profile->name, name, size);
    return profile;
}

struct tls_profile *tls_profile_for(struct tls_profile *profile, const char *name)
{
    if (!profile || *profile->name)
        return tls_profile_retain(profile);
    SSL_CTX_up_ref(profile->context);
    struct tls_profile *named = tls_profile_new(profile->context, name);
    named->digest = profile->digest;
    return named;
}

struct tls_profile *tls_profile_retain(struct tls_profile *profile)
{
    if (profile)
        atomic_fetch_add(&profile->references, 1);
    return profile;
}

void tls_profile_release(struct tls_profile *profile)
{
    if (!profile || atomic_fetch_sub(&profile->references, 1) > 1)
        return;
    SSL_CTX_free(profile->context);
    free(profile);
}

bool tls_profile_agrees(const struct tls_profile *a, const struct tls_profile *b)
{
    return a && b ? a->digest == b->digest : a == b;
}

bool tls_profile_verifies(const struct tls_profile *profile)
{
    return profile && SSL_CTX_get_verify_mode(profile->context) != SSL_VERIFY_NONE;
}
