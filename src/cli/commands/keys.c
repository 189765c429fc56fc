/* `mcring keys`: lists or deletes the keys with a prefix. */
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/escape.h"
#include "base/plural.h"
#include "cli/command.h"
#include "cli/key_request.h"
#include "protocol/reply.h"
#include "protocol/request.h"
#include "protocol/request_write.h"
#include "report/json.h"

/* Their requests, and their replies, fit in a socket's buffer. */
#define DELETES_AT_ONCE 64

struct findings {
    struct slice *keys; /* each owns its bytes */
    size_t count;
    size_t room;
    json_t *unlisted; /* the reason, by server */
    char *routes;     /* the digest of those that they were listed by */
};

struct deletion {
    size_t deleted;
    size_t absent; /* they had gone already */
};

/* Listing */

static bool read_key(struct control_link *link, struct findings *found)
{
    struct slice line = slice_of(link->line);
    struct slice start = SLICE(CONTROL_SOCKET_KEY);
    uint64_t size;
    if (!slice_starts_with(line, start) ||
        !slice_to_number(slice_after(line, start.size), KEY_SIZE_MAX, &size))
        return false;
    if (found->count == found->room) {
        found->room = 2 * found->room + 1;
        found->keys = must(reallocarray(found->keys, found->room, sizeof *found->keys));
    }
    char *key = must_calloc(size, 1);
    found->keys[found->count++] = (struct slice){key, size};
    return fread(key, 1, size, link->answer) == size;
}

static int compare_keys(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

static void sort_and_merge(struct findings *found)
{
    size_t count = found->count;
    if (count > 0)
        qsort(found->keys, count, sizeof *found->keys, compare_keys);
    found->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (found->count > 0 && slice_equal(found->keys[found->count - 1], found->keys[i]))
            free((char *)found->keys[i].data);
        else
            found->keys[found->count++] = found->keys[i];
    }
}

/* Nothing is printed until the end, since the proxy cannot wait for a slow reader. */
static bool list(struct control_link *link, const struct arguments *arguments,
                 struct findings *found)
{
    if (!key_request_ask(link, CONTROL_SOCKET_KEYS, arguments, arguments->options[OPTION_PREFIX],
                         CONTROL_SOCKET_LISTING))
        return false;
    control_link_read_line(link);
    found->routes = must(strdup(link->line));
    while (control_link_read_line(link) && (!*link->line || read_key(link, found)))
        continue;
    if (strcmp(link->line, CONTROL_SOCKET_LISTED) == 0)
        found->unlisted = json_loadf(link->answer, JSON_DISABLE_EOF_CHECK, NULL);
    if (!found->unlisted) {
        control_link_explain(link);
        return false;
    }
    sort_and_merge(found);
    const char *server;
    json_t *reason;
    json_object_foreach (found->unlisted, server, reason)
        command_complain("cannot list %s: %s", server, json_string_value(reason));
    return true;
}

/* Deleting */

static bool is_confirmed(const struct arguments *arguments, size_t count)
{
    if (arguments->options[OPTION_YES])
        return true;
    char *prefix = escape_text(slice_of(arguments->options[OPTION_PREFIX]), ESCAPE_AMBIGUOUS);
    fprintf(stderr, "Delete %zu key%s with the prefix '%s'? [y/N] ", count, plural(count), prefix);
    free(prefix);
    char answer[8] = "";
    if (fgets(answer, sizeof answer, stdin))
        answer[strcspn(answer, "\r\n")] = '\0';
    if (!isatty(STDIN_FILENO))
        fputc('\n', stderr);
    if (strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0)
        return true;
    command_complain("nothing was deleted; answer y, or give --yes");
    return false;
}

static bool delete_batch(struct control_link *link, const struct slice *keys, size_t count,
                         struct deletion *deletion)
{
    char text[DELETES_AT_ONCE * REQUEST_WRITE_MAX];
    char *end = text;
    for (size_t i = 0; i < count; i++) {
        struct request request;
        request_init_delete(&request, keys[i]);
        end = put_slice(request_write_line(end, &request, 0, 0), SLICE("\r\n"));
    }
    /* If this fails, there is the end to read. */
    send(fileno(link->answer), text, (size_t)(end - text), MSG_NOSIGNAL);
    for (size_t i = 0; i < count; i++) {
        if (!control_link_read_line(link)) {
            control_link_explain(link);
            return false;
        }
        if (strcmp(link->line, "DELETED") == 0 || strcmp(link->line, "HD") == 0) {
            deletion->deleted++;
        } else if (strcmp(link->line, "NOT_FOUND") == 0 || strcmp(link->line, "NF") == 0) {
            deletion->absent++;
        } else {
            char *key = escape_text(keys[i], ESCAPE_AMBIGUOUS);
            command_complain("cannot delete %s: %s", key, link->line);
            free(key);
        }
    }
    return true;
}

static struct deletion delete_all(const struct socket_address *control,
                                  const struct arguments *arguments, const struct findings *found)
{
    struct deletion deletion = {0};
    struct control_link link;
    if (found->count == 0 || !control_link_open(&link, control))
        return deletion;
    bool is_open = key_request_ask(&link, CONTROL_SOCKET_DELETE, arguments,
                                   arguments->options[OPTION_PREFIX], CONTROL_SOCKET_SERVING);
    if (is_open && (!control_link_read_line(&link) || strcmp(link.line, found->routes) != 0)) {
        command_complain("the proxy's routes have changed since the listing; run this again");
        is_open = false;
    }
    for (size_t i = 0; is_open && i < found->count; i += DELETES_AT_ONCE) {
        size_t left = found->count - i;
        is_open = delete_batch(&link, found->keys + i,
                               left < DELETES_AT_ONCE ? left : DELETES_AT_ONCE, &deletion);
    }
    control_link_close(&link);
    return deletion;
}

/* Printing. `deletion` is NULL without --delete. */

static void print_json(const struct findings *found, const struct deletion *deletion)
{
    json_t *keys = must(json_array());
    for (size_t i = 0; i < found->count; i++)
        json_array_append_new(keys, json_of_key(found->keys[i]));
    json_t *document = must(json_pack("{sI so sO}", "count", (json_int_t)found->count, "keys", keys,
                                      "unlisted", found->unlisted));
    if (deletion)
        json_object_update_new(
            document,
            must(json_pack("{sI sI}", "deleted", (json_int_t)deletion->deleted, "failed",
                           (json_int_t)(found->count - deletion->deleted - deletion->absent))));
    json_write_document(stdout, document);
}

static void print_text(const struct findings *found, const struct deletion *deletion)
{
    for (size_t i = 0; !deletion && i < found->count && !ferror(stdout); i++) {
        char *key = escape_text(found->keys[i], ESCAPE_AMBIGUOUS);
        puts(key);
        free(key);
    }
    if (deletion)
        printf("Deleted %zu of %zu key%s.\n", deletion->deleted, found->count,
               plural(found->count));
    if (deletion && deletion->absent > 0)
        printf("%zu had gone already.\n", deletion->absent);
}

static bool act(const struct socket_address *control, const struct arguments *arguments,
                const struct findings *found)
{
    bool deletes = arguments->options[OPTION_DELETE];
    if (deletes && found->count > 0 && !is_confirmed(arguments, found->count))
        return false;
    struct deletion deletion = {0};
    if (deletes)
        deletion = delete_all(control, arguments, found);
    if (arguments->options[OPTION_JSON])
        print_json(found, deletes ? &deletion : NULL);
    else
        print_text(found, deletes ? &deletion : NULL);
    return json_object_size(found->unlisted) == 0 &&
           (!deletes || deletion.deleted + deletion.absent == found->count);
}

static int keys(const struct arguments *arguments)
{
    const char *const *options = arguments->options;
    if (!options[OPTION_PREFIX] || (options[OPTION_YES] && !options[OPTION_DELETE])) {
        command_complain("%s", options[OPTION_PREFIX]
                                   ? "--yes goes with --delete"
                                   : "keys needs a prefix, as in --prefix user:");
        return EXIT_USAGE;
    }
    struct control_link link;
    int result = key_request_open(&link, "keys", arguments, options[OPTION_PREFIX]);
    if (result != EXIT_SUCCESS)
        return result;
    struct findings found = {0};
    bool is_listed = list(&link, arguments, &found);
    control_link_close(&link);
    bool is_done = is_listed && act(&link.control, arguments, &found);
    for (size_t i = 0; i < found.count; i++)
        free((char *)found.keys[i].data);
    free(found.keys);
    free(found.routes);
    json_decref(found.unlisted);
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_keys = {
    .name = "keys",
    .summary = "list or delete the keys with a prefix, through the running proxy",
    .usage = "Usage: mcring keys -c FILE --prefix P [--pool NAME] [--delete [--yes]] [--json]\n"
             "\n"
             "Has the running proxy list its servers, through the file's `control` socket, and\n"
             "prints the keys with that prefix that a client could read. Exits 1 if a server\n"
             "could not be listed. --delete shows the count and asks, and then deletes each key\n"
             "as a client would. MCRING_CONFIG can stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_POOL) | OPTION_BIT(OPTION_JSON) |
               OPTION_BIT(OPTION_PREFIX) | OPTION_BIT(OPTION_DELETE) | OPTION_BIT(OPTION_YES),
    .run = keys,
};
