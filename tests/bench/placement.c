/* Times every scheme on a large pool, with no network: building, lookups, and finding a stand-in.
 * Each figure is the best of several rounds of this thread's CPU time. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "placement/placement.h"

#define SERVER_COUNT 1000
#define ROUNDS_MAX 1000
/* A round ends at whichever of these comes first. No key repeats, so none finds a warm cache. */
#define LOOKUPS_MAX 1000000
#define ROUND_NANOSECONDS 20e6
#define BATCH 1000

struct figures {
    double build;
    double lookup;
    double stand_in;
};

static double cpu_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool is_not_owner(void *context, unsigned server)
{
    unsigned *owner = context;
    if (*owner == SERVER_COUNT)
        *owner = server;
    return server != *owner;
}

static unsigned stand_in(const struct placement *placement, struct slice key)
{
    unsigned owner = SERVER_COUNT;
    return (unsigned)placement_stand_in(placement, key, is_not_owner, &owner);
}

/* Each key depends on the answer before it, so that lookups cannot overlap in the processor. */
static double time_keys(const struct placement *placement,
                        unsigned (*find)(const struct placement *placement, struct slice key))
{
    char key[32];
    char *digits = put_slice(key, SLICE("user:profile:"));
    unsigned count = 0;
    unsigned server = 0;
    double start = cpu_nanoseconds();
    double spent = 0;
    while (count < LOOKUPS_MAX && spent < ROUND_NANOSECONDS) {
        for (unsigned i = 0; i < BATCH; i++) {
            char *end = put_number(digits, 2 * (LOOKUPS_MAX + count++) + server % 2);
            server = find(placement, slice_between(key, end));
        }
        spent = cpu_nanoseconds() - start;
    }
    return spent / count;
}

static void keep_best(double *best, double figure)
{
    if (*best == 0 || figure < *best)
        *best = figure;
}

static void report(const struct placement_scheme *scheme, const struct placement_server *servers,
                   uint64_t rounds)
{
    struct placement_options options;
    placement_options_init(&options, scheme);
    struct figures best = {0};
    for (uint64_t round = 0; round < rounds; round++) {
        double start = cpu_nanoseconds();
        struct placement *placement = must(placement_new(&options, servers, SERVER_COUNT));
        keep_best(&best.build, cpu_nanoseconds() - start);
        keep_best(&best.lookup, time_keys(placement, placement_locate));
        keep_best(&best.stand_in, time_keys(placement, stand_in));
        placement_free(placement);
    }
    printf("%-30s%10.1f%11.0f%13.0f\n", placement_scheme_name(scheme), best.build / 1e6,
           best.lookup, best.stand_in);
}

int main(int argc, char **argv)
{
    uint64_t rounds = 0;
    if (argc != 2 || !slice_to_number(slice_of(argv[1]), ROUNDS_MAX, &rounds) || rounds == 0) {
        (void)fprintf(stderr, "usage: placement ROUNDS, from 1 to %d\n", ROUNDS_MAX);
        return 2;
    }
    struct address *addresses = must_calloc(SERVER_COUNT, sizeof *addresses);
    struct placement_server *servers = must_calloc(SERVER_COUNT, sizeof *servers);
    for (unsigned i = 0; i < SERVER_COUNT; i++) {
        char *text = must_format("127.1.%u.%u", i / 250, i % 250 + 1);
        address_init(&addresses[i], text, NULL);
        free(text);
        servers[i] = (struct placement_server){&addresses[i], NULL, 1};
    }
    printf("%-30s%10s%11s%13s\n", "scheme", "build ms", "lookup ns", "stand-in ns");
    for (size_t i = 0; placement_scheme_at(i); i++)
        report(placement_scheme_at(i), servers, rounds);
    for (unsigned i = 0; i < SERVER_COUNT; i++)
        address_fini(&addresses[i]);
    free(addresses);
    free(servers);
    return 0;
}
