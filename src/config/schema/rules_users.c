/* A listener's user must exist, and any other user needs a password. */
#include "config/schema/login_setting.h"
#include "config/schema/rules.h"

static bool has_listener(const struct config *config, const struct config_user *user)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        if (config->listeners[i].user &&
            config_find_user(config, config->listeners[i].user) == user)
            return true;
    }
    return false;
}

static void complete_user(const struct config *config, struct config_user *user,
                          const struct node *node, struct report *report)
{
    struct config_login *login = &user->login;
    if (!login->user || (node->kind != NODE_MAPPING && node->kind != NODE_EMPTY))
        return;
    if (!login_complete(login, node, report) && !has_listener(config, user))
        report_error(report, node->key_position,
                     "user " QUOTED " has no password; add 'password' or 'password_file'",
                     login->user);
    if (login->password)
        login_digest((struct credentials){slice_of(login->user), slice_of(login->password)},
                     user->digest);
}

static void warn_of_stripped(const struct config *config, const struct config_user *user,
                             const struct node *node, struct report *report)
{
    for (size_t i = 0; i < config->route_count && !report->failed; i++) {
        const struct config_route *route = &config->routes[i];
        for (size_t j = 0; route->strip && j < user->prefixes.count; j++) {
            if (slice_starts_with(slice_of(route->prefix), slice_of(user->prefixes.texts[j])))
                report_warning(report, node_position_of(node, "prefixes"),
                               "this user can reach every key, as " QUOTED " is stripped; "
                               "write prefixes that go on beyond it",
                               route->prefix);
        }
    }
}

void rules_complete_users(struct config *config, const struct node *root, struct report *report)
{
    const struct node *users = node_find(root, "users");
    if (users && config->user_count == 0 && !report->failed)
        report_error(report, users->key_position,
                     "'users' is empty; add a user, or remove 'users' to let anyone in");
    for (size_t i = 0; users && i < config->user_count; i++) {
        complete_user(config, &config->users[i], &users->children[i], report);
        warn_of_stripped(config, &config->users[i], &users->children[i], report);
    }
    for (size_t i = 0; i < config->listener_count; i++) {
        const char *name = config->listeners[i].user;
        if (name && !config_find_user(config, name))
            report_error(report, node_position_of(&node_find(root, "listen")->children[i], "user"),
                         "unknown user " QUOTED "; add it to 'users'", name);
    }
}
