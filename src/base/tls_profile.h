/* What one side of a TLS connection shows and demands. Nothing changes it once it is shared, so any
 * thread may use, retain and release it. Where one is optional, NULL stands for plain text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tls_profile {
    struct ssl_ctx_st *context;
    uint64_t digest;           /* of the settings as written, and not of their files' content */
    int64_t handshake_timeout; /* a listener's; towards a server, requests have the deadlines */
    _Atomic unsigned references;
    char name[]; /* the host name or IP address that a server must prove, or empty */
};

/* Takes `context`. */
struct tls_profile *tls_profile_new(struct ssl_ctx_st *context, const char *name);
/* The same for the server `name`, unless the profile has a name already. */
struct tls_profile *tls_profile_for(struct tls_profile *profile, const char *name);
struct tls_profile *tls_profile_retain(struct tls_profile *profile);
void tls_profile_release(struct tls_profile *profile);

/* Whether they come from the same settings, whatever the server. */
bool tls_profile_agrees(const struct tls_profile *a, const struct tls_profile *b);
/* Whether it checks the peer's certificate. */
bool tls_profile_verifies(const struct tls_profile *profile);
