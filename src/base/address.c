#include "base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/slice.h"

#define HOST_SIZE_MAX 253
#define HOST_LABEL_SIZE_MAX 63

/* Forms that other programs take, and that would pass here as an odd path or get a vague message.
 * The first match counts. */
static const struct {
    const char *pattern;
    const char *problem;
} mistakes[] = {
    {"", "the address is empty; write host:port or the path of a unix socket"},
    {"*[\"']*", "the quotes are part of the text; remove them"},
    {"*[[:cntrl:]]*", "an address cannot contain a control character; remove it"},
    {"-*", "the '-' is read as part of the address; put a space after each '-' of a list"},
    {"* - *", "the next entry is read as part of this one; line up the dashes of the list"},
    {"*[,;]", "an entry of a list needs no ',' or ';' after it; remove the last character"},
    {"*[,;]*", "this is more than one address; give each its own entry, or separate the entries "
               "of one string by commas"},
    {"*://*", "an address is not a URL; write only host:port or the path of a unix socket"},
    {"unix:*/*", "a unix socket takes no 'unix:'; write only its path"},
    {"~*", "'~' is not expanded; write the whole path, or use ${HOME}"},
    {"$*", "a variable needs braces; write ${NAME}"},
    {"[*]*", "'*' is not a host; write 0.0.0.0 or [::] for every interface"},
    {"* /*", "this is more than one address; separate addresses by commas"},
};

static const char *find_mistake(const char *text)
{
    const char *semicolon = strchr(text, ';');
    uint64_t port;
    if (semicolon && slice_to_number(slice_of(semicolon + 1), UINT16_MAX, &port))
        return "a semicolon does not start a port; write ':' before the port";
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (fnmatch(mistakes[i].pattern, text, 0) == 0)
            return mistakes[i].problem;
    }
    return NULL;
}

static bool is_path(const char *text)
{
    return strchr(text, '/') || fnmatch("*.sock", text, 0) == 0;
}

/* Drops `./` and doubled slashes. `..` stays, since a symbolic link changes its meaning. */
static void tidy_path(char *path)
{
    char *to = path;
    for (const char *from = path; *from; from++) {
        bool starts_name = from == path || from[-1] == '/';
        if (starts_name && from[0] == '.' && from[1] == '/')
            from++;
        else if (*from != '/' || from == path || !starts_name)
            *to++ = *from;
    }
    *to = '\0';
}

static const char *read_path(struct address *address, const char *text, const char *directory)
{
    size_t first = strcspn(text, "/");
    if (memchr(text, ':', first) || (strspn(text, "0123456789.") == first && isdigit(*text & 0xff)))
        return "a host or port cannot be followed by '/'; write host:port, or start a path with ./";
    if (text[strlen(text) - 1] == '/')
        return "the path is a directory; add the socket's name";
    if (strpbrk(basename(text), " :"))
        return "a socket's name cannot contain a space or ':'; drop any port, and give a mode, a "
               "weight or a name its own key";

    address->kind = ADDRESS_UNIX;
    address->host = must(strdup(text));
    char *path =
        *text == '/' || !directory ? must(strdup(text)) : must_format("%s/%s", directory, text);
    tidy_path(path);
    size_t size = strlen(path) + 1;
    bool fits = size <= sizeof address->socket.local.sun_path;
    if (fits) {
        address->socket.local.sun_family = AF_UNIX;
        memcpy(address->socket.local.sun_path, path, size);
        address->socket.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    }
    free(path);
    return fits ? NULL : "a socket's whole path is at most 107 bytes; choose a shorter one";
}

/* Unlike inet_pton, getaddrinfo reads a zone, as in fe80::1%eth0. */
static const char *read_ipv6(struct address *address)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_family = AF_INET6};
    struct addrinfo *found;
    if (!strchr(address->host, ':') || getaddrinfo(address->host, NULL, &hints, &found) != 0)
        return "the brackets do not hold an IPv6 address; write one such as [::1]:11211";
    memcpy(&address->socket.ipv6, found->ai_addr, sizeof address->socket.ipv6);
    address->socket.size = sizeof address->socket.ipv6;
    freeaddrinfo(found);
    return NULL;
}

static const char *check_host_name(const char *host)
{
    if (strlen(host) > HOST_SIZE_MAX)
        return "a host name is at most 253 characters; shorten it";
    for (const char *at = host; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
            return "a host name has only ASCII letters, digits, '-', '_' and '.'; remove the rest";
    }
    bool ends_in_number = false;
    for (const char *label = host; *label;) {
        size_t size = strcspn(label, ".");
        if (size == 0 || size > HOST_LABEL_SIZE_MAX || *label == '-')
            return "each part of a host name has 1 to 63 characters and does not start with '-'; "
                   "check the dots and dashes";
        ends_in_number = strspn(label, "0123456789") == size;
        label += size + (label[size] == '.');
    }
    if (ends_in_number && !strchr(host, '.'))
        return "a port needs a host; write host:port, such as 127.0.0.1:11211";
    if (ends_in_number)
        return "this is not an IPv4 address; write four numbers from 0 to 255 with no leading "
               "zeros, then :port";
    return NULL;
}

static const char *read_host(struct address *address)
{
    if (*address->host == '\0')
        return "the host is missing; write host:port, such as 127.0.0.1:11211";
    if (inet_pton(AF_INET, address->host, &address->socket.ipv4.sin_addr) == 1) {
        address->socket.ipv4.sin_family = AF_INET;
        address->socket.size = sizeof address->socket.ipv4;
        return NULL;
    }
    address->kind = ADDRESS_NAME;
    return check_host_name(address->host);
}

/* `rest` is what follows the host. */
static const char *read_port(struct address *address, const char *rest)
{
    uint64_t port = ADDRESS_DEFAULT_PORT;
    address->has_port = *rest != '\0';
    if (address->has_port && strchr(rest + 1, ':'))
        return "there is more after the port; write a weight as {address: HOST:PORT, weight: N}, "
               "and an IPv6 address in brackets";
    if (address->has_port &&
        (*rest != ':' || !slice_to_number(slice_of(rest + 1), UINT16_MAX, &port) || port == 0))
        return "the port is not a number from 1 to 65535; write host:port";
    address->port = (uint16_t)port;
    if (address->kind == ADDRESS_IP)
        socket_address_set_port(&address->socket, address->port);
    return NULL;
}

static const char *read_host_and_port(struct address *address, const char *text)
{
    if (strchr(text, ' '))
        return "an address cannot contain a space; separate addresses by commas, and give a name "
               "or a weight its own key";
    bool bracketed = *text == '[';
    if (!bracketed && strstr(text, "::"))
        return "an IPv6 address needs brackets; write it as \"[::1]:11211\"";
    const char *host = text + bracketed;
    const char *end = strchrnul(host, bracketed ? ']' : ':');
    if (bracketed && *end == '\0')
        return "the closing bracket is missing; write an IPv6 address as \"[::1]:11211\"";

    address->kind = ADDRESS_IP;
    address->host = must(strndup(host, (size_t)(end - host)));
    const char *problem = bracketed ? read_ipv6(address) : read_host(address);
    return problem ? problem : read_port(address, end + bracketed);
}

const char *address_init(struct address *address, const char *text, const char *directory)
{
    memset(address, 0, sizeof *address);
    const char *problem = find_mistake(text);
    if (!problem)
        problem =
            is_path(text) ? read_path(address, text, directory) : read_host_and_port(address, text);
    if (problem)
        address_fini(address);
    else
        address->text = must(strdup(text));
    return problem;
}

void address_fini(struct address *address)
{
    free(address->text);
    free(address->host);
    memset(address, 0, sizeof *address);
}

static int family_of(const struct socket_address *address)
{
    return address->size > 0 ? address->any.sa_family : AF_UNSPEC;
}

static bool is_ip(const struct socket_address *address)
{
    return family_of(address) == AF_INET || family_of(address) == AF_INET6;
}

static uint16_t port_of(const struct socket_address *address)
{
    return ntohs(family_of(address) == AF_INET ? address->ipv4.sin_port : address->ipv6.sin6_port);
}

void socket_address_set_port(struct socket_address *address, uint16_t port)
{
    if (family_of(address) == AF_INET)
        address->ipv4.sin_port = htons(port);
    else
        address->ipv6.sin6_port = htons(port);
}

int socket_address_compare(const struct socket_address *a, const struct socket_address *b)
{
    int order = family_of(a) - family_of(b);
    if (order != 0 || family_of(a) == AF_UNSPEC)
        return order;
    if (family_of(a) == AF_UNIX)
        return strncmp(a->local.sun_path, b->local.sun_path, sizeof a->local.sun_path);
    if (family_of(a) == AF_INET) {
        order = memcmp(&a->ipv4.sin_addr, &b->ipv4.sin_addr, sizeof a->ipv4.sin_addr);
    } else {
        order = memcmp(&a->ipv6.sin6_addr, &b->ipv6.sin6_addr, sizeof a->ipv6.sin6_addr);
        if (order == 0 && a->ipv6.sin6_scope_id != b->ipv6.sin6_scope_id)
            order = a->ipv6.sin6_scope_id < b->ipv6.sin6_scope_id ? -1 : 1;
    }
    return order != 0 ? order : port_of(a) - port_of(b);
}

const char *socket_address_format(const struct socket_address *address,
                                  char text[SOCKET_ADDRESS_TEXT_SIZE])
{
    char host[INET6_ADDRSTRLEN + IFNAMSIZ] = "";
    if (is_ip(address)) {
        getnameinfo(&address->any, address->size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
        snprintf(text, SOCKET_ADDRESS_TEXT_SIZE,
                 family_of(address) == AF_INET ? "%s:%u" : "[%s]:%u", host, port_of(address));
    } else {
        /* The peer of an accepted unix socket has a family and no path. */
        size_t start = offsetof(struct sockaddr_un, sun_path);
        int size = address->size > start ? (int)(address->size - start) : 0;
        snprintf(text, SOCKET_ADDRESS_TEXT_SIZE, "%.*s", size, address->local.sun_path);
    }
    return text;
}

static bool is_wildcard(const struct socket_address *address)
{
    if (family_of(address) == AF_INET)
        return address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
    return family_of(address) == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

static bool is_loopback(const struct socket_address *address)
{
    if (family_of(address) == AF_INET)
        return ntohl(address->ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
}

static bool is_of_an_interface(const struct socket_address *address)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != family_of(address))
            continue;
        struct socket_address own = {.size = address->size};
        memcpy(&own.ipv6, each->ifa_addr, own.size);
        socket_address_set_port(&own, port_of(address));
        found = socket_address_compare(&own, address) == 0;
    }
    freeifaddrs(interfaces);
    return found;
}

static bool stat_directory(const char *path, struct stat *status)
{
    char *directory = must_format("%.*s.", (int)(basename(path) - path), path);
    bool exists = stat(directory, status) == 0;
    free(directory);
    return exists;
}

/* Two paths can name one socket, as /run/x and /var/run/x do, before it exists. */
static bool is_same_socket(const struct socket_address *a, const struct socket_address *b)
{
    if (family_of(a) != AF_UNIX || family_of(b) != AF_UNIX || socket_address_compare(a, b) == 0)
        return socket_address_compare(a, b) == 0;
    struct stat first;
    struct stat second;
    return strcmp(basename(a->local.sun_path), basename(b->local.sun_path)) == 0 &&
           stat_directory(a->local.sun_path, &first) &&
           stat_directory(b->local.sun_path, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_same_port(const struct socket_address *a, const struct socket_address *b)
{
    return is_ip(a) && family_of(a) == family_of(b) && port_of(a) == port_of(b);
}

struct socket_address socket_address_destination(const struct socket_address *address)
{
    struct socket_address to = *address;
    if (family_of(address) == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->ipv6.sin6_addr)) {
        to.ipv4 = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = address->ipv6.sin6_port,
                                       .sin_addr = {address->ipv6.sin6_addr.s6_addr32[3]}};
        to.size = sizeof to.ipv4;
    }
    if (is_wildcard(&to) && family_of(&to) == AF_INET)
        to.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else if (is_wildcard(&to))
        to.ipv6.sin6_addr = in6addr_loopback;
    return to;
}

bool socket_address_reaches(const struct socket_address *server,
                            const struct socket_address *listener)
{
    struct socket_address to = socket_address_destination(server);
    if (is_wildcard(listener))
        return is_same_port(&to, listener) && (is_loopback(&to) || is_of_an_interface(&to));
    return to.size > 0 && is_same_socket(&to, listener);
}

bool socket_address_overlaps(const struct socket_address *a, const struct socket_address *b)
{
    if (is_wildcard(a) || is_wildcard(b))
        return is_same_port(a, b);
    return a->size > 0 && is_same_socket(a, b);
}
