/* What DNS says of the names in a configuration: servers' host names, the names to discover servers
 * by, and the targets of their SRV records. Each is looked up at each load and whenever its TTL has
 * run out, and keeps its last good answer through a failure. The control thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct address;
struct config_server;
struct layout;
struct loop;
struct names;
struct resolver_answer;
struct socket_address;

/* `on_news` runs at the end of a turn in which an answer came or a wait ran out. */
struct names *names_new(struct loop *loop, void (*on_news)(void *context), void *context);
void names_free(struct names *names);

/* Starts to look up the names of a layout, beside those already known, and with the present
 * /etc/resolv.conf. */
void names_request(struct names *names, const struct layout *layout);
/* The same for the servers of its `previous` blocks. The next names_keep_only forgets them. */
void names_request_previous(struct names *names, const struct layout *layout);
/* False while a name that is new has not had its first answer, for up to a second. */
bool names_are_ready(const struct names *names);
/* Forgets the names of every other layout. */
void names_keep_only(struct names *names, const struct layout *layout);

/* Whether a server's address has changed since the last time this was asked. */
bool names_take_change(struct names *names);
/* For any kind of address. False if it is a name that has not resolved. */
bool names_resolve(const struct names *names, const struct address *server,
                   struct socket_address *resolved);

/* Whether the records of a name to discover by have changed since the last time this was asked. */
bool names_take_discovery(struct names *names);
/* The last good answer for a `discover` or `discover_srv` entry. It is empty before the first. */
const struct resolver_answer *names_records(const struct names *names,
                                            const struct config_server *entry);

uint64_t names_count_failures(const struct names *names);
