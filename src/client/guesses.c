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

int64_t guesses_take_turn(struct guesses *guesses, size_t source, int64_t now, int64_t deadline)
{
    int64_t old = guesses->paid_at[source];
    for (;;) {
        int64_t paid_at = (old > now ? old : now) + PERIOD;
        int64_t turn = paid_at - BURST * PERIOD;
        if (turn >= deadline ||
            atomic_compare_exchange_weak(&guesses->paid_at[source], &old, paid_at))
            return turn;
    }
}

void guesses_refund(struct guesses *guesses, size_t source)
{
    guesses->paid_at[source] -= PERIOD;
}
