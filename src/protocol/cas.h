/* Servers count CAS numbers from 1, so one server's token could match on another. Clients therefore
 * see each server's numbers plus an offset of its own. 0 means "none", and stays 0. Any thread. */
#pragma once

#include <stdint.h>

/* Less a server's offset, this is a number that no server will count to. */
#define CAS_OF_NO_ITEM (UINT64_C(1) << 63)

static inline uint64_t cas_for_client(uint64_t number, uint64_t offset)
{
    return number == 0 ? 0 : number + offset;
}

static inline uint64_t cas_for_server(uint64_t token, uint64_t offset)
{
    return token == 0 ? 0 : token - offset;
}
