#include "config/schema/discover_setting.h"

#include "base/alloc.h"
#include "base/list.h"
#include "config/config.h"
#include "config/schema/addresses.h"

static const char *find_problem(const struct config_server *server)
{
    if (server->discovery == DISCOVERY_ELASTICACHE)
        return server->address.kind == ADDRESS_UNIX
                   ? "a configuration endpoint is a host and a port; write those"
                   : NULL;
    if (server->address.kind != ADDRESS_NAME)
        return "only a name in DNS can be looked up; write one, or list this as a plain server";
    if (server->discovery == DISCOVERY_SRV && server->address.has_port)
        return "SRV records give the ports; remove this one, or use 'discover' for A and AAAA "
               "records";
    return NULL;
}

static void read_entry(struct reader *reader, const struct setting *setting, struct node *node,
                       void *value)
{
    struct config_server *server = CONTAINER_OF(value, struct config_server, discovery);
    if (server->address.text) {
        report_error(reader->report, node->key_position,
                     "an entry has only one of 'address', 'discover', 'discover_srv' and "
                     "'discover_elasticache'; start another with '-'");
        return;
    }
    server->discovery = setting->type == &discover_setting ? DISCOVERY_ADDRESSES : DISCOVERY_SRV;
    if (setting->type == &discover_elasticache_setting)
        server->discovery = DISCOVERY_ELASTICACHE;
    address_to_connect.read(reader, setting, node, &server->address);
    const char *problem = server->address.text ? find_problem(server) : NULL;
    if (problem) {
        report_error(reader->report, node->position, "cannot discover " QUOTED ": %s", node->text,
                     problem);
        address_fini(&server->address);
    }
}

static char *describe_if(const void *value, enum config_discovery discovery)
{
    const struct config_server *server = CONTAINER_OF(value, struct config_server, discovery);
    return must(strdup(server->discovery == discovery ? server->address.text : ""));
}

static char *describe_addresses(const void *value)
{
    return describe_if(value, DISCOVERY_ADDRESSES);
}

static char *describe_srv(const void *value)
{
    return describe_if(value, DISCOVERY_SRV);
}

static char *describe_elasticache(const void *value)
{
    return describe_if(value, DISCOVERY_ELASTICACHE);
}

const struct setting_type discover_setting = {.read = read_entry, .describe = describe_addresses};
const struct setting_type discover_srv_setting = {.read = read_entry, .describe = describe_srv};
const struct setting_type discover_elasticache_setting = {.read = read_entry,
                                                          .describe = describe_elasticache};
