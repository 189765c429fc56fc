#include "etcd/gateway.h"

#include <event2/buffer.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/config.h"

#define IDLE_LINKS_MAX 8

static void replace_text(char **text, const char *replacement)
{
    char *copy = replacement ? must(strdup(replacement)) : NULL;
    free(*text);
    *text = copy;
}

static bool is_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The token goes too. It names a place in etcd's log, and a store that was restored or emptied
 * would wait to reach that place rather than refuse it. */
static void end_turn(struct etcd_gateway *gateway)
{
    gateway->turn++;
    LIST_EACH (idle, &gateway->idle_links)
        etcd_link_free(CONTAINER_OF(idle, struct etcd_link, idle));
    gateway->idle_count = 0;
    etcd_gateway_set_token(gateway, NULL);
}

static void release_hosts(struct etcd_gateway *gateway)
{
    for (size_t i = 0; i < gateway->host_count; i++)
        etcd_host_release(gateway->hosts[i]);
    free(gateway->hosts);
}

static struct etcd_host *keep_or_make_host(const struct etcd_gateway *gateway,
                                           const struct config *config,
                                           const struct config_etcd *etcd)
{
    for (size_t i = 0; i < gateway->host_count; i++) {
        if (etcd_host_renew(gateway->hosts[i], config, etcd))
            return etcd_host_retain(gateway->hosts[i]);
    }
    return etcd_host_new(gateway->loop, config, etcd);
}

static size_t random_below(size_t count)
{
    unsigned number = 0;
    RAND_bytes((unsigned char *)&number, sizeof number);
    return number % count;
}

static void set_hosts(struct etcd_gateway *gateway, const struct config *config)
{
    size_t count = config->cluster.etcd_count;
    struct etcd_host **hosts = must_calloc(count, sizeof(struct etcd_host *));
    size_t kept = count;
    for (size_t i = 0; i < count; i++) {
        hosts[i] = keep_or_make_host(gateway, config, &config->cluster.etcd[i]);
        if (gateway->hosts && hosts[i] == gateway->hosts[gateway->current])
            kept = i;
    }
    release_hosts(gateway);
    gateway->hosts = hosts;
    gateway->host_count = count;
    gateway->current = kept < count ? kept : random_below(count);
    if (kept == count)
        end_turn(gateway);
}

void etcd_gateway_init(struct etcd_gateway *gateway, struct loop *loop)
{
    *gateway = (struct etcd_gateway){.loop = loop};
    list_init(&gateway->idle_links);
    list_init(&gateway->exchanges);
}

void etcd_gateway_configure(struct etcd_gateway *gateway, const struct config *config)
{
    /* Leaving a cluster takes a restart. */
    if (config->cluster.etcd_count == 0)
        return;
    set_hosts(gateway, config);
    const struct config_login *login = &config->cluster.login;
    if (is_same_text(login->user, gateway->user) &&
        is_same_text(login->password, gateway->password))
        return;
    replace_text(&gateway->user, login->user);
    replace_text(&gateway->password, login->password);
    gateway->login_version++;
    etcd_gateway_set_token(gateway, NULL);
}

void etcd_gateway_fini(struct etcd_gateway *gateway)
{
    end_turn(gateway);
    release_hosts(gateway);
    free(gateway->user);
    free(gateway->password);
}

void etcd_gateway_leave(struct etcd_gateway *gateway, uint64_t turn)
{
    if (turn != gateway->turn)
        return;
    gateway->current = (gateway->current + 1) % gateway->host_count;
    end_turn(gateway);
}

void etcd_gateway_set_token(struct etcd_gateway *gateway, const char *token)
{
    replace_text(&gateway->token, token);
}

struct etcd_link *etcd_gateway_take_link(struct etcd_gateway *gateway)
{
    if (gateway->idle_count == 0)
        return etcd_link_new(gateway->hosts[gateway->current]);
    struct etcd_link *link = CONTAINER_OF(gateway->idle_links.previous, struct etcd_link, idle);
    list_remove(&link->idle);
    gateway->idle_count--;
    return link;
}

void etcd_gateway_return_link(struct etcd_gateway *gateway, struct etcd_link *link, uint64_t turn)
{
    if (turn != gateway->turn || link->stage != ETCD_LINK_IDLE || !link->connection ||
        gateway->idle_count == IDLE_LINKS_MAX) {
        etcd_link_free(link);
        return;
    }
    evbuffer_drain(link->reply, evbuffer_get_length(link->reply));
    list_append(&gateway->idle_links, &link->idle);
    gateway->idle_count++;
}
