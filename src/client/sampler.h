/* A random sample of one worker's requests, for `mcring top`. Its size is fixed: whenever it fills,
 * it lowers the chance of being picked and drops the picks that would not have made it. A large
 * value has a better chance, so that a rare key which moves most of the bytes is not overlooked.
 * One thread at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/list.h"
#include "base/slice.h"
#include "net/mailbox.h"
#include "protocol/request.h"

#define SAMPLER_PICKS_MAX 4096

/* `mcring top` is sent these two as they are. After a change, raise CONTROL_SOCKET_REQUEST. */

struct pick {
    double draw;   /* from 0 to 1; the pick stays while this is under its chance */
    uint32_t read; /* bytes of value */
    uint32_t written;
    uint8_t key_size;
    char key[KEY_SIZE_MAX];
    uint8_t is_held; /* the proxy answered it from a copy of its own */
};

struct picks {
    int64_t duration;
    uint64_t requests; /* these three count every request, picked or not */
    uint64_t read;
    uint64_t written;
    double request_chance;
    double byte_chance;
    uint64_t count;
    struct pick all[SAMPLER_PICKS_MAX];
};

struct sampler {
    struct list link;   /* among the worker's samplers */
    bool names_clients; /* a pick has its client in place of its key */
    uint64_t random;
    int64_t started;
    void (*on_stopped)(void *context);
    void *context;
    struct envelope start;
    struct envelope stop; /* there and back */
    struct picks picks;
};

struct sampler *sampler_new(uint64_t seed);
/* Its pages go back to the kernel, so no key stays behind. */
void sampler_free(struct sampler *sampler);

/* What a finished request has done. */
struct sampled {
    size_t read;
    size_t written;
    bool is_held;
};

/* Shows a finished request to each sampler of a list. `client` is its socket, or -1. */
void samplers_offer(struct list *samplers, int client, struct slice key, struct sampled request);

/* The chance that such a request had of being in the sample. It stands for 1 / chance of them. */
double picks_chance(const struct picks *picks, size_t bytes);
