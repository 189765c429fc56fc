#include "client/guesses.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "base/address.h"
#include "base/clock.h"

/* After a burst of failures, a source gets one try in each period. */
#define PERIOD (100 * MILLISECOND)
#define BURST 10

size_t guesses_source(int socket, size_t user)
{
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } peer = {.ipv6 = {0}};
    socklen_t size = sizeof peer;
    uint64_t hash = 0;
    if (getpeername(socket, &peer.any, &size) == 0 && peer.any.sa_family == AF_INET)
        hash = XXH3_64bits(&peer.ipv4.sin_addr, sizeof peer.ipv4.sin_addr);
    else if (peer.any.sa_family == AF_INET6)
        hash = XXH3_64bits(&peer.ipv6.sin6_addr, sizeof peer.ipv6.sin6_addr);
    return (hash + user) % GUESSES_SOURCES;
}

int64_t guesses_delay(const struct guesses *guesses, size_t source, int64_t now)
{
    return guesses->paid_at[source] - now > (BURST - 1) * PERIOD ? PERIOD : 0;
}

void guesses_note_failure(struct guesses *guesses, size_t source, int64_t now)
{
    int64_t old = guesses->paid_at[source];
    while (!atomic_compare_exchange_weak(&guesses->paid_at[source], &old,
                                         (old > now ? old : now) + PERIOD))
        continue;
}
