#include "etcd/host.h"

#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/tls_profile.h"
#include "config/config.h"

static struct tls_profile *profile_for(const struct config *config, const struct config_etcd *etcd)
{
    return etcd->is_https ? tls_profile_for(config->cluster.tls.profile, etcd->address.host) : NULL;
}

struct etcd_host *etcd_host_new(struct loop *loop, const struct config *config,
                                const struct config_etcd *etcd)
{
    const struct address *address = &etcd->address;
    struct etcd_host *host = must_calloc(1, sizeof *host);
    *host = (struct etcd_host){
        .loop = loop,
        .url = must(strdup(etcd->url)),
        .name = must(strdup(address->host)),
        .authority = address->has_port ? must(strdup(address->text))
                                       : must_format("%s:%u", address->text, address->port),
        .port = address->port,
        .tls = profile_for(config, etcd),
        .needs_lookups = address->kind == ADDRESS_NAME,
        .dns_server = config->resolver,
        .references = 1};
    list_init(&host->waiters);
    if (!host->needs_lookups) {
        host->found.addresses = must_calloc(1, sizeof address->socket);
        host->found.addresses[host->found.address_count++] = address->socket;
    }
    return host;
}

struct etcd_host *etcd_host_retain(struct etcd_host *host)
{
    host->references++;
    return host;
}

void etcd_host_release(struct etcd_host *host)
{
    if (--host->references > 0)
        return;
    resolver_free(host->resolver);
    resolver_answer_fini(&host->found);
    tls_profile_release(host->tls);
    free(host->url);
    free(host->name);
    free(host->authority);
    free(host);
}

bool etcd_host_renew(struct etcd_host *host, const struct config *config,
                     const struct config_etcd *etcd)
{
    if (strcmp(host->url, etcd->url) != 0 ||
        (host->tls && !tls_profile_agrees(host->tls, config->cluster.tls.profile)) ||
        (host->needs_lookups && socket_address_compare(&host->dns_server, &config->resolver) != 0))
        return false;
    tls_profile_release(host->tls);
    host->tls = profile_for(config, etcd);
    return true;
}

static void wake_waiters(struct etcd_host *host)
{
    LIST_EACH (link, &host->waiters) {
        list_remove(link);
        event_active(CONTAINER_OF(link, struct etcd_waiter, link)->event, 0, 0);
    }
}

static void on_answer(void *context, struct resolver_answer *answer)
{
    struct etcd_host *host = context;
    host->is_looking_up = false;
    host->lookup_error = answer->error;
    if (!answer->error) {
        resolver_answer_fini(&host->found);
        host->found = *answer;
        *answer = (struct resolver_answer){0};
    }
    wake_waiters(host);
}

static void look_up(struct etcd_host *host)
{
    if (!host->resolver || resolver_is_outdated(host->resolver)) {
        resolver_free(host->resolver);
        host->resolver = resolver_new(host->loop, &host->dns_server);
    }
    host->is_looking_up = host->resolver != NULL;
    if (host->resolver)
        resolver_find(host->resolver, host->name, &host->found, on_answer, host);
    else
        host->lookup_error = "the resolver cannot be set up";
}

void etcd_host_find(struct etcd_host *host, struct etcd_waiter *waiter)
{
    list_append(&host->waiters, &waiter->link);
    if (host->needs_lookups && !host->is_looking_up)
        look_up(host);
    if (host->found.address_count > 0 || !host->is_looking_up)
        wake_waiters(host);
}
