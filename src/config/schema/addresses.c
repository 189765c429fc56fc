#include "config/schema/addresses.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/alloc.h"
#include "config/schema/values.h"

#define DNS_PORT 53
#define ADMIN_REMEDY "; write an address such as 127.0.0.1:9150"

bool address_is_localhost(const struct address *address)
{
    return address->kind == ADDRESS_NAME && (strcasecmp(address->host, "localhost") == 0 ||
                                             strcasecmp(address->host, "localhost.") == 0);
}

char *address_identify(const struct address *address)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    struct socket_address destination = socket_address_destination(&address->socket);
    if (address->kind != ADDRESS_NAME)
        return must(strdup(socket_address_format(&destination, text)));
    if (address_is_localhost(address))
        return must_format("127.0.0.1:%u", address->port);
    char *identity = must_format("%s:%u", address->host, address->port);
    for (char *at = identity; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return identity;
}

static void refuse(struct reader *reader, const struct node *node, struct address *address,
                   const char *problem)
{
    report_error(reader->report, node->position, "bad address " QUOTED ": %s", node->text, problem);
    address_fini(address);
}

static void read_to_connect(struct reader *reader, const struct setting *setting, struct node *node,
                            void *value)
{
    (void)setting;
    const char *problem = address_init(value, node->text, reader->directory);
    if (problem)
        refuse(reader, node, value, problem);
}

static void read_to_bind(struct reader *reader, const struct setting *setting, struct node *node,
                         void *value)
{
    struct address *address = value;
    read_to_connect(reader, setting, node, address);
    if (address_is_localhost(address)) {
        address->kind = ADDRESS_IP;
        address->socket = socket_address_loopback(AF_INET, address->port);
    } else if (address->kind == ADDRESS_NAME) {
        refuse(reader, node, address,
               "a host name cannot be used here; write an IP address or localhost");
    }
}

static void read_to_advertise(struct reader *reader, const struct setting *setting,
                              struct node *node, void *value)
{
    struct address *address = value;
    read_to_connect(reader, setting, node, address);
    struct socket_address destination = socket_address_destination(&address->socket);
    if (address->kind == ADDRESS_UNIX)
        refuse(reader, node, address, "clients can only be sent to a host and a port; write those");
    else if (address->text && address->kind == ADDRESS_IP &&
             socket_address_compare(&destination, &address->socket) != 0)
        refuse(reader, node, address,
               "clients cannot be sent there; write an address at which they reach this proxy");
}

static struct socket_address read_ip(struct reader *reader, const struct setting *setting,
                                     struct node *node, uint16_t default_port, const char *if_path)
{
    struct address address;
    read_to_bind(reader, setting, node, &address);
    if (address.kind == ADDRESS_UNIX)
        refuse(reader, node, &address, if_path);
    if (address.text && !address.has_port)
        socket_address_set_port(&address.socket, default_port);
    struct socket_address result = address.socket;
    address_fini(&address);
    return result;
}

static void read_of_dns(struct reader *reader, const struct setting *setting, struct node *node,
                        void *value)
{
    *(struct socket_address *)value = read_ip(
        reader, setting, node, DNS_PORT, "a DNS server has no unix socket; write its IP address");
}

const char *address_find_admin_mistake(const char *text)
{
    static const struct {
        const char *pattern;
        const char *problem;
    } mistakes[] = {
        {"", "the address is empty" ADMIN_REMEDY},
        {":[0-9]*", "the host is missing" ADMIN_REMEDY},
        {"*://*", "an address is not a URL" ADMIN_REMEDY},
        {"*:[0-9]*/*", "an address is not a URL" ADMIN_REMEDY},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (fnmatch(mistakes[i].pattern, text, FNM_CASEFOLD) == 0)
            return mistakes[i].problem;
    }
    if (value_is_on(text))
        return "this is not a flag" ADMIN_REMEDY;
    return text[strspn(text, "0123456789")] == '\0' ? "a port needs a host" ADMIN_REMEDY : NULL;
}

static void read_of_admin(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    const char *mistake = address_find_admin_mistake(node->text);
    if (mistake)
        refuse(reader, node, &(struct address){0}, mistake);
    else if (!value_is_off(node->text))
        *(struct socket_address *)value =
            read_ip(reader, setting, node, ADMIN_PORT,
                    "the admin pages are not served on a unix socket; write an IP address");
}

static void read_of_control(struct reader *reader, const struct setting *setting, struct node *node,
                            void *value)
{
    if (value_is_off(node->text))
        return;
    struct address address;
    read_to_connect(reader, setting, node, &address);
    if (address.text && address.kind != ADDRESS_UNIX)
        refuse(reader, node, &address,
               "`control` is a unix socket; write a path with a slash, such as ./control.sock");
    *(struct socket_address *)value = address.socket;
    address_fini(&address);
}

static char *describe_as_written(const void *value)
{
    const struct address *address = value;
    return must(strdup(address->text ? address->text : ""));
}

static char *describe_socket(const void *value)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    return must(strdup(socket_address_format(value, text)));
}

static char *describe_bound(const void *value)
{
    return describe_socket(&((const struct address *)value)->socket);
}

static void fini_address(void *value)
{
    address_fini(value);
}

static const char *const part_keys[] = {"host", "hostname", "ip", "port", NULL};

const struct setting_type address_to_connect = {.read = read_to_connect,
                                                .describe = describe_as_written,
                                                .fini = fini_address,
                                                .part_keys = part_keys};
const struct setting_type address_to_bind = {
    .read = read_to_bind, .describe = describe_bound, .fini = fini_address, .part_keys = part_keys};
const struct setting_type address_to_advertise = {.read = read_to_advertise,
                                                  .describe = describe_as_written,
                                                  .fini = fini_address,
                                                  .part_keys = part_keys};
const struct setting_type address_of_dns = {.read = read_of_dns, .describe = describe_socket};
const struct setting_type address_of_admin = {.read = read_of_admin, .describe = describe_socket};
const struct setting_type address_of_control = {.read = read_of_control,
                                                .describe = describe_socket};
