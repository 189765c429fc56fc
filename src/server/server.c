#include "server/server.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "server/journal.h"

struct pool_part {
    struct pool_part *next;
    char *pool;
    struct server_stats stats[];
};

/* Every proxy derives the same offset. Tokens stay under 2^53, which a double holds exactly. */
static uint64_t cas_offset_of(const struct socket_address *address)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    struct socket_address destination = socket_address_destination(address);
    socket_address_format(&destination, text);
    return XXH3_64bits(text, strlen(text)) >> 12;
}

void server_renumber(struct server *server)
{
    static uint64_t latest;
    server->cache = ++latest;
}

void server_note_listing(struct server *server, bool is_refused)
{
    server->dialect.abilities &= ~(unsigned)HAS_CRAWLER;
    server->dialect.abilities |= is_refused ? 0 : HAS_CRAWLER;
    server->abilities = server->dialect.abilities;
}

struct server *server_new(const struct socket_address *address, unsigned routers,
                          struct journal_budget *budget)
{
    struct server *server = must_calloc(1, sizeof *server + routers * sizeof(struct server_stats));
    server->journal = journal_new(budget, &server->journal_roles);
    server->abilities = server->dialect.abilities = ABILITIES_ALL;
    server_renumber(server);
    server->cas_offset = cas_offset_of(address);
    server->address = *address;
    socket_address_format(address, server->name);
    server->identified_at = server->arrived_at = clock_now();
    server->references = 1;
    return server;
}

struct server_stats *server_stats_for(struct server *server, const char *pool, unsigned routers)
{
    struct pool_part **part = &server->parts;
    while (*part && strcmp((*part)->pool, pool) != 0)
        part = &(*part)->next;
    if (!*part) {
        *part = must_calloc(1, sizeof **part + routers * sizeof(struct server_stats));
        (*part)->pool = must(strdup(pool));
    }
    return (*part)->stats;
}

struct server *server_retain(struct server *server)
{
    server->references++;
    return server;
}

void server_release(struct server *server)
{
    if (!server || --server->references > 0)
        return;
    for (struct pool_part *part = server->parts, *next; part; part = next) {
        next = part->next;
        free(part->pool);
        free(part);
    }
    journal_free(server->journal);
    free(server);
}
