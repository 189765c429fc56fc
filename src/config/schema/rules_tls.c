/* A pool's `tls` must suit its servers. It and `login` must agree with those of any pool that
 * shares one. */

#include "base/tls_profile.h"
#include "config/name_index.h"
#include "config/schema/addresses.h"
#include "config/schema/rules.h"

/* Each address so far, with the index of the first list that has it: two for each pool, its own and
 * that of its `previous`. */
struct tls_check {
    const struct config *config;
    struct name_index addresses;
    struct report *report;
};

static struct config_pool pool_of_list(const struct config *config, size_t list)
{
    const struct config_pool *pool = &config->pools[list / 2];
    return list % 2 ? config_pool_previous(pool) : *pool;
}

static bool logins_agree(const struct config_login *a, const struct config_login *b)
{
    if (a->user && a->password && b->user && b->password)
        return strcmp(a->user, b->user) == 0 && strcmp(a->password, b->password) == 0;
    return !a->user == !b->user;
}

static void check_list(struct tls_check *check, size_t list, const struct node *node)
{
    struct config_pool pool = pool_of_list(check->config, list);
    for (size_t i = 0; node && i < node->count && i < pool.server_count; i++) {
        const struct address *address = &pool.servers[i].address;
        if (!address->text)
            continue;
        if (address->kind == ADDRESS_UNIX && pool.tls.verify && !pool.tls.server_name)
            report_error(check->report, node->children[i].position,
                         "the unix socket " QUOTED
                         " has no name to verify; add 'server_name' to 'tls'",
                         address->text);
        struct config_pool first = pool_of_list(
            check->config, name_index_take(&check->addresses, address_identify(address), list));
        bool tls_agrees = tls_profile_agrees(first.tls.profile, pool.tls.profile);
        if (first.name && !(tls_agrees && logins_agree(&first.login, &pool.login)))
            report_error(
                check->report, node->children[i].position,
                "the server " QUOTED " is also in pool " QUOTED
                ", whose '%s' differs; give both the same, since they share its connections",
                address->text, first.name, tls_agrees ? "login" : "tls");
    }
}

void rules_check_tls(const struct config *config, const struct node *pools, struct report *report)
{
    struct tls_check check = {.config = config, .report = report};
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct node *node = &pools->children[config->pools[i].position];
        check_list(&check, 2 * i, rules_servers_node(pools, &config->pools[i]));
        check_list(&check, 2 * i + 1, node_find(node_find(node, "previous"), "servers"));
    }
    name_index_fini(&check.addresses);
}
