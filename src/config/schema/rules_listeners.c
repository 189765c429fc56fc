/* No two sockets of the proxy may clash. */
#include "config/schema/rules.h"

static void check_listener(const struct config *config, size_t index, const struct node *node,
                           struct report *report)
{
    const struct config_listener *listener = &config->listeners[index];
    if (!listener->address.text)
        return;
    if (listener->mode >= 0 && listener->address.kind != ADDRESS_UNIX)
        report_error(report, node_position_of(node, "mode"),
                     "only a unix socket has a mode; remove it, or listen on a path");
    for (const struct config_listener *other = config->listeners; other < listener; other++) {
        if (socket_address_overlaps(&listener->address.socket, &other->address.socket)) {
            report_error(report, node_position_of(node, "address"),
                         "the listener " QUOTED " repeats or overlaps " QUOTED
                         "; remove one, or change its address",
                         listener->address.text, other->address.text);
            return;
        }
    }
}

/* `key` is the setting that gives `address`. */
static void check_no_listener(const struct config *config, const char *key,
                              const struct socket_address *address, const struct node *root,
                              struct report *report)
{
    bool is_path = address->any.sa_family == AF_UNIX;
    for (size_t i = 0; address->size > 0 && i < config->listener_count; i++) {
        const struct address *listener = &config->listeners[i].address;
        if (socket_address_overlaps(address, &listener->socket))
            report_error(report, node_position_of(root, key),
                         "the %s %s the listener " QUOTED "; give it a %s of its own", key,
                         is_path ? "socket is also" : "address overlaps", listener->text,
                         is_path ? "path" : "port");
    }
}

void rules_check_listeners(const struct config *config, const struct node *root,
                           struct report *report)
{
    for (size_t i = 0; i < config->listener_count; i++)
        check_listener(config, i, &node_find(root, "listen")->children[i], report);
    check_no_listener(config, "admin", &config->admin, root, report);
    check_no_listener(config, "control", &config->control, root, report);
}
