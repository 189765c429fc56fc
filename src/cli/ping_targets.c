#include "cli/ping_targets.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "cli/command.h"
#include "cli/discover.h"
#include "route/ring_set.h"

#define KEY_FORMAT "%smcring-ping:%08x%08x"
/* Enough to find a server with a thousandth of the usual share. */
#define TRIES_PER_SERVER 20000

static struct ping_target *add(struct ping_targets *targets, const char *address)
{
    targets->all = must_grow(targets->all, targets->count, sizeof *targets->all);
    struct ping_target *target = &targets->all[targets->count++];
    target->problem = address_init(&target->address, address, NULL);
    return target;
}

static char *new_key(const char *prefix)
{
    return must_format(KEY_FORMAT, prefix, arc4random(), arc4random());
}

/* What a key starts with to get from the listener to the pool, or NULL if none can. */
static const char *find_prefix(const struct config *config, int listener_pool, int pool)
{
    if (listener_pool != CONFIG_NO_POOL)
        return listener_pool == pool ? "" : NULL;
    for (size_t i = 0; i < config->route_count && config->default_pool != pool; i++) {
        if (config->routes[i].pool == pool)
            return config->routes[i].prefix;
    }
    return config->default_pool == pool ? "" : NULL;
}

static void add_zone(struct ping_targets *targets, const char *address, int listener_pool,
                     const char *prefix, unsigned zone)
{
    const struct config *config = ring_set_config(targets->ring_set);
    const struct config_pool *pool = &config->pools[zone];
    size_t first = targets->count;
    for (size_t i = 0; i < pool->server_count; i++) {
        struct ping_target *target = add(targets, address);
        target->pool = must(strdup(pool->name));
        target->server = must(strdup(pool->servers[i].address.text));
        target->problem = "no key was found that goes to this server";
    }
    size_t lacking = pool->server_count;
    for (size_t tries = lacking * TRIES_PER_SERVER; tries > 0 && lacking > 0; tries--) {
        char *key = new_key(prefix);
        struct resolved_key resolved =
            ring_set_resolve(targets->ring_set, listener_pool, slice_of(key));
        struct ping_target *target =
            &targets->all[first +
                          ring_set_locate(targets->ring_set, (int)zone, resolved.stored).server];
        if (target->key || resolved.pool != (int)config_first_zone(config, zone)) {
            free(key);
            continue;
        }
        target->key = key;
        target->problem = NULL;
        lacking--;
    }
}

/* An address that is no listener's, such as a load balancer's, is taken to lead to the first. */
static const struct config_listener *listener_at(const struct config *config,
                                                 const struct address *address)
{
    for (size_t i = 0; i < config->listener_count && address->kind != ADDRESS_NAME; i++) {
        if (socket_address_reaches(&address->socket, &config->listeners[i].address.socket))
            return &config->listeners[i];
    }
    return &config->listeners[0];
}

/* Through the first listener that leads there. Returns false if its servers cannot be discovered.
 */
static bool add_pool(struct ping_targets *targets, const struct address *given, unsigned zone)
{
    if (!ring_set_placement(targets->ring_set, zone) &&
        !discover_servers(&targets->ring_set, (int)zone))
        return false;
    const struct config *config = ring_set_config(targets->ring_set);
    const char *obstacle =
        given ? "no key at that address leads to it" : "no listener without TLS leads to it";
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        const char *prefix =
            find_prefix(config, listener->pool, (int)config_first_zone(config, zone));
        if (!prefix || (given ? listener != listener_at(config, given) : !!listener->tls.profile))
            continue;
        if (targets->logs_in != (config->user_count > 0 && !listener->user)) {
            obstacle = targets->logs_in ? "its listener takes no login; leave out --user"
                                        : "its listener asks for a login; give --user";
            continue;
        }
        char text[SOCKET_ADDRESS_TEXT_SIZE];
        struct socket_address own = socket_address_destination(&listener->address.socket);
        add_zone(targets, given ? given->text : socket_address_format(&own, text), listener->pool,
                 prefix, zone);
        return true;
    }
    command_complain("leaving out pool %s, since %s", config->pools[zone].title, obstacle);
    return true;
}

static bool add_file(struct ping_targets *targets, const char *path, const struct address *given)
{
    targets->ring_set =
        command_build_ring_set(command_load_config(&(struct config_source){.path = path}));
    if (!targets->ring_set)
        return false;
    for (unsigned i = 0; i < ring_set_config(targets->ring_set)->pool_count; i++) {
        if (!add_pool(targets, given, i))
            return false;
    }
    return targets->count > 0;
}

int ping_targets_init(struct ping_targets *targets, const char *path, const char *address)
{
    const char *variable = getenv("MCRING_LISTEN");
    if (!address && !path)
        address = variable && *variable ? variable : "127.0.0.1:11211";
    struct address given = {0};
    const char *problem = address ? address_init(&given, address, NULL) : NULL;
    if (problem) {
        command_complain("cannot ping '%s': %s", address, problem);
        return EXIT_USAGE;
    }
    if (!path)
        add(targets, address)->key = new_key("");
    bool has_targets = !path || add_file(targets, path, address ? &given : NULL);
    address_fini(&given);
    return has_targets ? EXIT_SUCCESS : EXIT_FAILURE;
}

void ping_targets_fini(struct ping_targets *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        address_fini(&targets->all[i].address);
        free(targets->all[i].key);
        free(targets->all[i].pool);
        free(targets->all[i].server);
    }
    free(targets->all);
    ring_set_release(targets->ring_set);
}
