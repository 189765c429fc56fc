#include "cli/detect/roster.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Each returns a server's new address or name, which the caller frees, or NULL to keep it. */
typedef char *rewriting(const struct sample *sample, size_t index);

static char *ip_address(const struct sample *sample, size_t index)
{
    if (sample->pool->servers[index].address.kind != ADDRESS_NAME || !sample->targets[index].size)
        return NULL;
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    return must(strdup(socket_address_format(&sample->targets[index], text)));
}

static char *localhost(const struct sample *sample, size_t index)
{
    const struct address *address = &sample->pool->servers[index].address;
    return strcmp(address->host, "127.0.0.1") == 0 ? must_format("localhost:%u", address->port)
                                                   : NULL;
}

static char *java_name(const struct sample *sample, size_t index)
{
    char *ip = ip_address(sample, index);
    char *name = ip ? must_format("%s/%s", sample->pool->servers[index].address.host, ip) : NULL;
    free(ip);
    return name;
}

static char *numbered_name(const struct sample *sample, size_t index)
{
    (void)sample;
    return must_format("server%zu", index + 1);
}

static const struct spelling {
    const char *remark;
    rewriting *address;
    rewriting *name;
} spellings[] = {
    {NULL, NULL, NULL},
    {"servers by IP address", ip_address, NULL},
    {"servers as localhost", localhost, NULL},
    {"servers named host/ip:port", NULL, java_name},
    {"servers named by number", NULL, numbered_name},
};

/* Returns true if the server differs from the user's. */
static bool spell_server(struct config_server *server, const struct spelling *spelling,
                         const struct sample *sample, size_t index)
{
    const struct config_server *given = &sample->pool->servers[index];
    char *address = spelling->address ? spelling->address(sample, index) : NULL;
    server->name = spelling->name ? spelling->name(sample, index) : NULL;
    bool changed = address || server->name;
    if (!server->name && given->name)
        server->name = must(strdup(given->name));
    server->weight = given->weight;
    if (!address || address_init(&server->address, address, NULL) != NULL) {
        server->address = given->address;
        server->address.text = must(strdup(given->address.text));
        server->address.host = must(strdup(given->address.host));
    }
    free(address);
    return changed;
}

struct roster *roster_new_all(const struct sample *sample, size_t *count)
{
    struct roster *rosters = must_calloc(COUNT_OF(spellings), sizeof *rosters);
    *count = 0;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct roster roster = {.remark = spellings[i].remark,
                                .count = sample->pool->server_count,
                                .numbered = spellings[i].name == numbered_name};
        roster.servers = must_calloc(roster.count, sizeof *roster.servers);
        bool changed = false;
        for (size_t j = 0; j < roster.count; j++)
            changed |= spell_server(&roster.servers[j], &spellings[i], sample, j);
        if (changed || !roster.remark)
            rosters[(*count)++] = roster;
        else
            config_servers_free(roster.servers, roster.count);
    }
    return rosters;
}

void roster_free_all(struct roster *rosters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        config_servers_free(rosters[i].servers, rosters[i].count);
    free(rosters);
}

struct placement_server roster_server(const struct roster *roster, const unsigned *order,
                                      size_t position)
{
    const struct config_server *server = &roster->servers[order[position]];
    const char *name = roster->numbered ? roster->servers[position].name : server->name;
    return (struct placement_server){&server->address, name, server->weight};
}
