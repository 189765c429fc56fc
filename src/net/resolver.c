#include "net/resolver.h"

#include <ares.h>
#include <event2/event.h>
#include <stdlib.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/slice.h"
#include "net/loop.h"

#define TRY_MILLISECONDS 1000
#define TRIES 2

struct resolver {
    struct loop *loop;
    ares_channel channel;
    struct event *timer;
    struct list sockets;
};

struct watched_socket {
    struct list link;
    struct event *event;
};

struct lookup {
    resolver_callback *callback;
    void *context;
};

static void set_timer(struct resolver *resolver)
{
    struct timeval wait;
    if (ares_timeout(resolver->channel, NULL, &wait))
        event_add(resolver->timer, &wait);
}

static void on_event(evutil_socket_t socket, short events, void *argument)
{
    struct resolver *resolver = argument;
    ares_process_fd(resolver->channel, events & EV_READ ? socket : ARES_SOCKET_BAD,
                    events & EV_WRITE ? socket : ARES_SOCKET_BAD);
    set_timer(resolver);
}

static void on_socket_state(void *argument, ares_socket_t socket, int readable, int writable)
{
    struct resolver *resolver = argument;
    LIST_EACH (link, &resolver->sockets) {
        struct watched_socket *watched = CONTAINER_OF(link, struct watched_socket, link);
        if (event_get_fd(watched->event) == socket) {
            list_remove(link);
            event_free(watched->event);
            free(watched);
            break;
        }
    }
    if (!readable && !writable)
        return;
    short events = (short)(EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    struct watched_socket *watched = must_calloc(1, sizeof *watched);
    watched->event = must(event_new(resolver->loop->base, socket, events, on_event, resolver));
    event_add(watched->event, NULL);
    list_append(&resolver->sockets, &watched->link);
}

static int use_server(struct resolver *resolver, const struct socket_address *server)
{
    struct ares_addr_port_node node = {.family = server->any.sa_family};
    if (node.family == AF_INET) {
        node.addr.addr4 = server->ipv4.sin_addr;
        node.udp_port = ntohs(server->ipv4.sin_port);
    } else {
        memcpy(&node.addr.addr6, &server->ipv6.sin6_addr, sizeof node.addr.addr6);
        node.udp_port = ntohs(server->ipv6.sin6_port);
    }
    node.tcp_port = node.udp_port;
    return ares_set_servers_ports(resolver->channel, &node);
}

struct resolver *resolver_new(struct loop *loop, const struct socket_address *server)
{
    struct resolver *resolver = must_calloc(1, sizeof *resolver);
    resolver->loop = loop;
    resolver->timer = must(evtimer_new(loop->base, on_event, resolver));
    list_init(&resolver->sockets);
    struct ares_options options = {
        .timeout = TRY_MILLISECONDS,
        .tries = TRIES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };
    int status = ares_init_options(&resolver->channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && server->size > 0)
        status = use_server(resolver, server);
    if (status != ARES_SUCCESS) {
        LOG_LIMITED(LOG_ERROR, "cannot set up the resolver: %s", ares_strerror(status));
        resolver_free(resolver);
        return NULL;
    }
    return resolver;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    if (resolver->channel)
        ares_destroy(resolver->channel);
    event_free(resolver->timer);
    free(resolver);
}

/* memcached often listens on IPv4 alone, so that comes first. */
static int compare_addresses(const void *left, const void *right)
{
    const struct socket_address *a = left;
    const struct socket_address *b = right;
    int order = (b->any.sa_family == AF_INET) - (a->any.sa_family == AF_INET);
    return order != 0 ? order : socket_address_compare(a, b);
}

static void on_addresses(void *argument, int status, int timeouts, struct ares_addrinfo *found)
{
    (void)timeouts;
    struct lookup *lookup = argument;
    struct socket_address *addresses = NULL;
    size_t count = 0;
    for (struct ares_addrinfo_node *node = found ? found->nodes : NULL; node;
         node = node->ai_next) {
        addresses = must_grow(addresses, count, sizeof *addresses);
        memcpy(&addresses[count].any, node->ai_addr, node->ai_addrlen);
        addresses[count++].size = node->ai_addrlen;
    }
    struct resolver_answer answer = {NULL, addresses, count};
    if (count > 0)
        qsort(addresses, count, sizeof *addresses, compare_addresses);
    else
        answer.error = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (status != ARES_EDESTRUCTION)
        lookup->callback(lookup->context, &answer);
    if (found)
        ares_freeaddrinfo(found);
    free(addresses);
    free(lookup);
}

void resolver_find(struct resolver *resolver, const char *host, resolver_callback *callback,
                   void *context)
{
    struct lookup *lookup = must_calloc(1, sizeof *lookup);
    *lookup = (struct lookup){callback, context};
    struct ares_addrinfo_hints hints = {
        .ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(resolver->channel, host, NULL, &hints, on_addresses, lookup);
    set_timer(resolver);
}
