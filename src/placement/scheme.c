#include "placement/scheme.h"

#include "base/alloc.h"

static const struct placement_scheme *const schemes[] = {
    &scheme_ring,
    &scheme_groupcache,
    &scheme_crc32_single,
};

const struct placement_scheme *placement_scheme_at(size_t index)
{
    return index < COUNT_OF(schemes) ? schemes[index] : NULL;
}

const struct placement_scheme *placement_scheme_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (strcmp(schemes[i]->name, name) == 0)
            return schemes[i];
    }
    return NULL;
}

const char *placement_scheme_name(const struct placement_scheme *scheme)
{
    return scheme->name;
}

char *scheme_name_or_full_label(const struct placement_server *server)
{
    const struct address *address = server->address;
    if (server->name)
        return must(strdup(server->name));
    if (address->kind == ADDRESS_UNIX)
        return must(strdup(address->host));
    if (strchr(address->host, ':'))
        return must_format("[%s]:%u", address->host, address->port);
    return must_format("%s:%u", address->host, address->port);
}
