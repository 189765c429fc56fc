#include "base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stddef.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/slice.h"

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
    if (strlen(host) > ADDRESS_HOST_SIZE_MAX)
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
