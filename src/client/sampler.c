#include "client/sampler.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "net/socket.h"

/* Thinning frees a quarter at least, so that it is rare. */
#define PICKS_AFTER_THINNING (SAMPLER_PICKS_MAX - SAMPLER_PICKS_MAX / 4)

struct sampler *sampler_new(uint64_t seed)
{
    struct sampler *sampler =
        mmap(NULL, sizeof *sampler, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (sampler == MAP_FAILED)
        out_of_memory();
    sampler->random = seed;
    sampler->picks.request_chance = 1;
    sampler->picks.byte_chance = 1;
    return sampler;
}

void sampler_free(struct sampler *sampler)
{
    munmap(sampler, sizeof *sampler);
}

double picks_chance(const struct picks *picks, size_t bytes)
{
    double by_size = (double)bytes * picks->byte_chance;
    double chance = by_size > picks->request_chance ? by_size : picks->request_chance;
    return chance < 1 ? chance : 1;
}

/* Halves whichever chance accounts for more of the picks. */
static void thin(struct picks *picks)
{
    int lead_of_bytes = 0;
    for (const struct pick *pick = picks->all; pick < picks->all + picks->count; pick++) {
        lead_of_bytes += pick->draw < (pick->read + pick->written) * picks->byte_chance;
        lead_of_bytes -= pick->draw < picks->request_chance;
    }
    if (lead_of_bytes > 0)
        picks->byte_chance /= 2;
    else
        picks->request_chance /= 2;

    for (struct pick *pick = picks->all; pick < picks->all + picks->count;) {
        if (pick->draw < picks_chance(picks, pick->read + pick->written))
            pick++;
        else
            *pick = picks->all[--picks->count];
    }
}

/* A linear congruential generator, of which only the high bits are good. */
static double next_draw(struct sampler *sampler)
{
    sampler->random = sampler->random * UINT64_C(6364136223846793005) + 1;
    return (double)(sampler->random >> 11) * 0x1p-53;
}

/* Its host or, on a unix socket, its process, so that its connections count as one. */
static struct slice name_client(int socket, char text[SOCKET_ADDRESS_TEXT_SIZE])
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0)
        return slice_between(text, put_number(put_slice(text, SLICE("pid:")), (uint64_t)peer.pid));
    const char *name = socket_peer(socket, text);
    const char *port = strrchr(name, ':');
    if (name != text)
        return SLICE("(gone)");
    return port && *name != '/' ? slice_between(name, port) : slice_of(name);
}

static void offer(struct sampler *sampler, int client, struct slice key, struct sampled request)
{
    struct picks *picks = &sampler->picks;
    picks->requests++;
    picks->read += request.read;
    picks->written += request.written;
    double draw = next_draw(sampler);
    if (draw >= picks_chance(picks, request.read + request.written))
        return;

    char name[SOCKET_ADDRESS_TEXT_SIZE];
    if (sampler->names_clients)
        key = name_client(client, name);
    struct pick *pick = &picks->all[picks->count++];
    pick->draw = draw;
    pick->read = (uint32_t)request.read;
    pick->written = (uint32_t)request.written;
    pick->is_held = request.is_held;
    pick->key_size = (uint8_t)key.size;
    put_slice(pick->key, key);
    if (picks->count < SAMPLER_PICKS_MAX)
        return;
    while (picks->count > PICKS_AFTER_THINNING)
        thin(picks);
}

void samplers_offer(struct list *samplers, int client, struct slice key, struct sampled request)
{
    if (key.size == 0)
        return;
    LIST_EACH (link, samplers)
        offer(CONTAINER_OF(link, struct sampler, link), client, key, request);
}
