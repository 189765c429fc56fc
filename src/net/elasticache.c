#include "net/elasticache.h"

#include <stdlib.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "net/inquiry.h"
#include "protocol/node_list.h"

#define PERIOD (5 * SECOND)
#define PATIENCE (2 * SECOND)
/* The endpoint's name leads to any node, and one may lag behind the rest. A lower version that
 * persists is that of a cluster which has been made anew. */
#define OLDER_REFUSALS_MAX 10

struct elasticache {
    struct loop *loop;
    struct address endpoint;
    struct tls_profile *tls;
    char *login;
    struct node_list good;
    unsigned older_refusals; /* in a row */

    /* The question that is under way. */
    resolver_callback *callback;
    void *context;
    struct resolver_answer found; /* the endpoint's addresses */
    size_t tried;
    struct inquiry inquiry;
    struct node_list reply;
};

static void fail(struct elasticache *elasticache, const char *error)
{
    elasticache->callback(elasticache->context, &(struct resolver_answer){.error = error});
}

static void succeed(struct elasticache *elasticache)
{
    node_list_fini(&elasticache->good);
    elasticache->good = elasticache->reply;
    elasticache->reply = (struct node_list){0};
    elasticache->older_refusals = 0;
    struct resolver_answer answer = {.target_count = elasticache->good.count, .ttl = PERIOD};
    answer.targets = must_calloc(answer.target_count, sizeof(char *));
    for (size_t i = 0; i < answer.target_count; i++)
        answer.targets[i] = must(strdup(elasticache->good.nodes[i].address.text));
    elasticache->callback(elasticache->context, &answer);
    resolver_answer_fini(&answer);
}

static void try_next(struct elasticache *elasticache)
{
    struct socket_address target = elasticache->found.addresses[elasticache->tried++];
    socket_address_set_port(&target, elasticache->endpoint.port);
    node_list_fini(&elasticache->reply);
    inquiry_start(&elasticache->inquiry, &target, elasticache->tls, elasticache->login);
}

static bool on_line(void *context, struct slice line)
{
    struct elasticache *elasticache = context;
    return node_list_take_line(&elasticache->reply, line);
}

static const char *find_problem(struct elasticache *elasticache)
{
    if (elasticache->inquiry.result == INQUIRY_CLOSED && !elasticache->tls)
        return "it closed the connection (does it require TLS?)";
    if (elasticache->inquiry.result != INQUIRY_DONE)
        return elasticache->inquiry.problem;
    if (elasticache->reply.problem)
        return elasticache->reply.problem;
    if (elasticache->reply.version < elasticache->good.version &&
        elasticache->older_refusals++ < OLDER_REFUSALS_MAX)
        return "its list of nodes is older than the last one";
    return NULL;
}

static void on_end(void *context)
{
    struct elasticache *elasticache = context;
    const char *problem = find_problem(elasticache);
    if (!problem)
        succeed(elasticache);
    else if (elasticache->tried < elasticache->found.address_count)
        try_next(elasticache);
    else
        fail(elasticache, problem);
}

static void on_addresses(void *context, struct resolver_answer *answer)
{
    struct elasticache *elasticache = context;
    if (answer->error) {
        fail(elasticache, answer->error);
        return;
    }
    resolver_answer_fini(&elasticache->found);
    elasticache->found = *answer;
    *answer = (struct resolver_answer){0};
    elasticache->tried = 0;
    try_next(elasticache);
}

void elasticache_ask(struct elasticache *elasticache, struct resolver *resolver,
                     resolver_callback *callback, void *context)
{
    inquiry_fini(&elasticache->inquiry);
    inquiry_init(&elasticache->inquiry, elasticache->loop);
    elasticache->callback = callback;
    elasticache->context = context;
    if (elasticache->endpoint.kind == ADDRESS_NAME) {
        resolver_find(resolver, elasticache->endpoint.host, NULL, on_addresses, elasticache);
        return;
    }
    struct socket_address *only = must_calloc(1, sizeof *only);
    *only = elasticache->endpoint.socket;
    on_addresses(elasticache, &(struct resolver_answer){.addresses = only, .address_count = 1});
}

void elasticache_each_named(const struct elasticache *elasticache,
                            void (*visit)(void *context, char *host,
                                          const struct socket_address *address),
                            void *context)
{
    for (size_t i = 0; i < elasticache->good.count; i++) {
        const struct listed_node *node = &elasticache->good.nodes[i];
        if (node->address.kind == ADDRESS_NAME && node->ip.size > 0)
            visit(context, node->address.host, &node->ip);
    }
}

void elasticache_set_access(struct elasticache *elasticache, struct tls_profile *tls, char *login)
{
    free(elasticache->login);
    elasticache->login = login;
    tls_profile_release(elasticache->tls);
    elasticache->tls = tls;
}

struct elasticache *elasticache_new(struct loop *loop, const struct address *endpoint)
{
    struct elasticache *elasticache = must_calloc(1, sizeof *elasticache);
    elasticache->loop = loop;
    address_init(&elasticache->endpoint, endpoint->text, NULL);
    elasticache->inquiry = (struct inquiry){.request = "config get cluster\r\n",
                                            .patience = PATIENCE,
                                            .on_line = on_line,
                                            .on_end = on_end,
                                            .context = elasticache};
    inquiry_init(&elasticache->inquiry, loop);
    return elasticache;
}

void elasticache_free(struct elasticache *elasticache)
{
    if (!elasticache)
        return;
    inquiry_fini(&elasticache->inquiry);
    node_list_fini(&elasticache->reply);
    node_list_fini(&elasticache->good);
    resolver_answer_fini(&elasticache->found);
    tls_profile_release(elasticache->tls);
    free(elasticache->login);
    address_fini(&elasticache->endpoint);
    free(elasticache);
}
