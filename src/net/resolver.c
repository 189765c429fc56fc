#include "net/resolver.h"

/* Newer c-ares deprecates calls whose replacements older versions lack. */
#define CARES_NO_DEPRECATED

#include <ares.h>
#include <arpa/nameser.h>
#include <ctype.h>
#include <event2/event.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/slice.h"
#include "net/loop.h"

#define TRY_MILLISECONDS 1000
#define TRIES 2
#define SYSTEM_FILE "/etc/resolv.conf"

struct resolver {
    struct loop *loop;
    ares_channel channel;
    struct event *timer;
    struct list sockets;
    struct stat system_file; /* just before c-ares read it */
};

struct watched_socket {
    struct list link;
    struct event *event;
};

struct lookup {
    struct resolver *resolver;
    char *host;
    bool wants_targets;
    bool expects_ipv4;
    bool expects_ipv6;
    bool is_confirming; /* that an expected family has no records */
    struct resolver_answer answer;
    resolver_callback *callback;
    void *context;
};

static void set_timer(struct resolver *resolver)
{
    struct timeval wait;
    if (ares_timeout(resolver->channel, NULL, &wait))
        loop_set_timer(resolver->timer, wait.tv_sec * SECOND + wait.tv_usec);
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
    loop_watch(watched->event);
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

/* Zeroed if there is no such file. */
static struct stat stat_system_file(void)
{
    struct stat file;
    return stat(SYSTEM_FILE, &file) == 0 ? file : (struct stat){0};
}

struct resolver *resolver_new(struct loop *loop, const struct socket_address *server)
{
    struct resolver *resolver = must_calloc(1, sizeof *resolver);
    resolver->loop = loop;
    resolver->timer = must(evtimer_new(loop->base, on_event, resolver));
    list_init(&resolver->sockets);
    resolver->system_file = stat_system_file();
    struct ares_options options = {
        .timeout = TRY_MILLISECONDS,
        .tries = TRIES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };
    int given = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    /* From 1.31, c-ares would keep answers, and that a name does not exist, for up to an hour. */
    options.qcache_max_ttl = 0;
    given |= ARES_OPT_QUERY_CACHE;
#endif
    int status = ares_init_options(&resolver->channel, &options, given);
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

bool resolver_is_outdated(const struct resolver *resolver)
{
    const struct stat *then = &resolver->system_file;
    struct stat now = stat_system_file();
    return now.st_dev != then->st_dev || now.st_ino != then->st_ino ||
           now.st_size != then->st_size || now.st_ctim.tv_sec != then->st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != then->st_ctim.tv_nsec;
}

/* Lookups */

static struct lookup *lookup_new(struct resolver *resolver, const char *host,
                                 resolver_callback *callback, void *context)
{
    struct lookup *lookup = must_calloc(1, sizeof *lookup);
    *lookup = (struct lookup){.resolver = resolver,
                              .host = must(strdup(host)),
                              .answer.ttl = INT_MAX * SECOND,
                              .callback = callback,
                              .context = context};
    return lookup;
}

static const char *describe_failure(const struct lookup *lookup, int status)
{
    if (status != ARES_ENODATA)
        return ares_strerror(status);
    return lookup->wants_targets ? "the name has no SRV record"
                                 : "the name has no A or AAAA record";
}

static void lookup_finish(struct lookup *lookup, int status)
{
    struct resolver_answer *answer = &lookup->answer;
    if (status == ARES_SUCCESS && answer->address_count + answer->target_count == 0)
        status = ARES_ENODATA;
    if (status != ARES_SUCCESS) {
        resolver_answer_fini(answer);
        answer->error = describe_failure(lookup, status);
    }
    if (status != ARES_EDESTRUCTION)
        lookup->callback(lookup->context, answer);
    resolver_answer_fini(answer);
    free(lookup->host);
    free(lookup);
}

static void limit_ttl(struct resolver_answer *answer, int64_t seconds)
{
    answer->ttl = MIN(answer->ttl, seconds * SECOND);
}

/* Addresses */

/* memcached often listens on IPv4 alone, so that comes first. */
static int compare_addresses(const void *left, const void *right)
{
    const struct socket_address *a = left;
    const struct socket_address *b = right;
    int order = (b->any.sa_family == AF_INET) - (a->any.sa_family == AF_INET);
    return order != 0 ? order : socket_address_compare(a, b);
}

static void add_addresses(struct resolver_answer *answer, const struct ares_addrinfo *found)
{
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        answer->addresses =
            must_grow(answer->addresses, answer->address_count, sizeof *answer->addresses);
        struct socket_address *address = &answer->addresses[answer->address_count++];
        memcpy(&address->any, node->ai_addr, node->ai_addrlen);
        address->size = node->ai_addrlen;
        limit_ttl(answer, node->ai_ttl);
    }
    for (const struct ares_addrinfo_cname *alias = found->cnames; alias; alias = alias->next)
        limit_ttl(answer, alias->ttl);
    if (answer->addresses)
        qsort(answer->addresses, answer->address_count, sizeof *answer->addresses,
              compare_addresses);
}

static bool has_family(const struct resolver_answer *answer, int family)
{
    for (size_t i = 0; answer && i < answer->address_count; i++) {
        if (answer->addresses[i].any.sa_family == family)
            return true;
    }
    return false;
}

static void on_addresses(void *argument, int status, int timeouts, struct ares_addrinfo *found);

static void ask_for_addresses(struct lookup *lookup, int family)
{
    struct ares_addrinfo_hints hints = {
        .ai_flags = ARES_AI_NOSORT, .ai_family = family, .ai_socktype = SOCK_STREAM};
    lookup->is_confirming = family != AF_UNSPEC;
    ares_getaddrinfo(lookup->resolver->channel, lookup->host, NULL, &hints, on_addresses, lookup);
}

/* c-ares reports success if either of its two queries gave a record, so only a query for one family
 * tells a failure from the end of its records. */
static void on_addresses(void *argument, int status, int timeouts, struct ares_addrinfo *found)
{
    (void)timeouts;
    struct lookup *lookup = argument;
    if (found) {
        add_addresses(&lookup->answer, found);
        ares_freeaddrinfo(found);
    }
    bool lacks_ipv4 = lookup->expects_ipv4 && !has_family(&lookup->answer, AF_INET);
    bool lacks_ipv6 = lookup->expects_ipv6 && !has_family(&lookup->answer, AF_INET6);
    if (lookup->is_confirming)
        lookup_finish(lookup,
                      status == ARES_ENODATA || status == ARES_ENOTFOUND ? ARES_SUCCESS : status);
    else if (status == ARES_SUCCESS && (lacks_ipv4 || lacks_ipv6))
        ask_for_addresses(lookup, lacks_ipv4 ? AF_INET : AF_INET6);
    else
        lookup_finish(lookup, status);
}

void resolver_find(struct resolver *resolver, const char *host, const struct resolver_answer *last,
                   resolver_callback *callback, void *context)
{
    struct lookup *lookup = lookup_new(resolver, host, callback, context);
    lookup->expects_ipv4 = has_family(last, AF_INET);
    lookup->expects_ipv6 = has_family(last, AF_INET6);
    ask_for_addresses(lookup, AF_UNSPEC);
    set_timer(resolver);
}

/* SRV records */

static int compare_targets(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void add_targets(struct resolver_answer *answer, const struct ares_srv_reply *record)
{
    for (; record; record = record->next) {
        /* The root as a target says that there is no such service. */
        if (record->host[0] == '\0')
            continue;
        char *target = must_format("%s:%u", record->host, record->port);
        for (char *at = target; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        answer->targets = must_grow(answer->targets, answer->target_count, sizeof target);
        answer->targets[answer->target_count++] = target;
    }
    if (answer->targets)
        qsort(answer->targets, answer->target_count, sizeof(char *), compare_targets);
}

/* c-ares leaves the TTL out of the SRV records that it parses. */
static void read_ttls(struct resolver_answer *answer, const unsigned char *reply, int size)
{
    ns_msg message;
    ns_rr record;
    if (ns_initparse(reply, size, &message) != 0) {
        limit_ttl(answer, 0);
        return;
    }
    for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; i++)
        limit_ttl(answer, ns_rr_ttl(record));
}

static void on_targets(void *argument, int status, int timeouts, unsigned char *reply, int size)
{
    (void)timeouts;
    struct lookup *lookup = argument;
    struct ares_srv_reply *records = NULL;
    if (status == ARES_SUCCESS)
        status = ares_parse_srv_reply(reply, size, &records);
    if (status == ARES_SUCCESS) {
        add_targets(&lookup->answer, records);
        read_ttls(&lookup->answer, reply, size);
        ares_free_data(records);
    }
    lookup_finish(lookup, status);
}

void resolver_find_targets(struct resolver *resolver, const char *name, resolver_callback *callback,
                           void *context)
{
    struct lookup *lookup = lookup_new(resolver, name, callback, context);
    lookup->wants_targets = true;
    ares_search(resolver->channel, name, ns_c_in, ns_t_srv, on_targets, lookup);
    set_timer(resolver);
}

/* Answers */

bool resolver_answers_agree(const struct resolver_answer *a, const struct resolver_answer *b)
{
    bool agree = a->address_count == b->address_count && a->target_count == b->target_count;
    for (size_t i = 0; agree && i < a->address_count; i++)
        agree = socket_address_compare(&a->addresses[i], &b->addresses[i]) == 0;
    for (size_t i = 0; agree && i < a->target_count; i++)
        agree = strcmp(a->targets[i], b->targets[i]) == 0;
    return agree;
}

void resolver_answer_fini(struct resolver_answer *answer)
{
    for (size_t i = 0; i < answer->target_count; i++)
        free(answer->targets[i]);
    free(answer->targets);
    free(answer->addresses);
    *answer = (struct resolver_answer){0};
}
