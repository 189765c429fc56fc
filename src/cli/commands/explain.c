/* `mcring explain`: where a running proxy sends a key, and which servers hold it. */
#include <stdlib.h>

#include "admin/control_socket.h"
#include "base/field.h"
#include "cli/command.h"
#include "cli/key_request.h"
#include "report/json.h"
#include "report/table.h"

static const char *copy_of(const json_t *server)
{
    bool is_stale = field_flag(server, "stale");
    if (json_is_null(json_object_get(server, "holds")))
        return is_stale ? "no answer; marked stale" : "no answer";
    if (!field_flag(server, "holds"))
        return is_stale ? "none; marked stale" : "none";
    if (is_stale)
        return "held, but marked stale";
    return field_flag(server, "readable") ? "held" : "held, but not read there";
}

static void add_row(struct table *table, const json_t *server)
{
    table_add_all(table, (const char *[]){field_text(server, "address"), field_text(server, "zone"),
                                          field_text(server, "role"), copy_of(server), NULL});
    if (json_is_integer(json_object_get(server, "size")))
        table_add(table, "%lld B", (long long)field_number(server, "size"));
    else
        table_add(table, "%s", "");
    const json_t *left = json_object_get(server, "seconds_left");
    if (json_is_integer(left) && json_integer_value(left) >= 0)
        table_add(table, "%lld s", (long long)json_integer_value(left));
    else
        table_add(table, "%s", json_is_integer(left) ? "no limit" : "");
}

static void print(const json_t *document)
{
    const char *key = field_text(document, "key");
    const char *stored = field_text(document, "stored_key");
    command_print("%s: %s", key,
                  field_flag(document, "readable") ? "a client can read it"
                                                   : "no copy was found that a client can read");
    if (strcmp(key, stored) != 0)
        command_print("Servers know it as %s.", stored);
    const json_t *reasons = json_object_get(document, "reasons");
    for (size_t i = 0; i < json_array_size(reasons); i++) {
        const char *reason = json_string_value(json_array_get(reasons, i));
        command_print("%s", reason ? reason : "");
    }
    const json_t *servers = json_object_get(document, "servers");
    if (json_array_size(servers) == 0)
        return;
    struct table table = {.columns = "llllrr"};
    table_add_all(&table,
                  (const char *[]){"server", "zone", "role", "copy", "size", "lifetime", NULL});
    for (size_t i = 0; i < json_array_size(servers); i++)
        add_row(&table, json_array_get(servers, i));
    putchar('\n');
    table_write(&table, stdout);
}

static int explain(const struct arguments *arguments)
{
    const char *key = arguments->operands[0];
    struct control_link link;
    int result = key_request_open(&link, "explain", arguments, key);
    if (result != EXIT_SUCCESS)
        return result;
    json_t *document = NULL;
    if (key_request_ask(&link, CONTROL_SOCKET_EXPLAIN, arguments, key, CONTROL_SOCKET_EXPLAINED) &&
        !(document = json_loadf(link.answer, JSON_DISABLE_EOF_CHECK, NULL)))
        control_link_explain(&link);
    control_link_close(&link);
    if (!document)
        return EXIT_FAILURE;
    if (arguments->options[OPTION_JSON])
        json_write_document(stdout, json_incref(document));
    else
        print(document);
    json_decref(document);
    return EXIT_SUCCESS;
}

const struct command command_explain = {
    .name = "explain",
    .summary = "show where the running proxy sends a key, and who holds it",
    .usage = "Usage: mcring explain -c FILE [--pool NAME] [--json] [--] KEY\n"
             "\n"
             "Asks the running proxy through the file's `control` socket. Shows where the key\n"
             "goes now and why, and which servers hold it, with its size and lifetime. It\n"
             "changes nothing. MCRING_CONFIG can stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_POOL) | OPTION_BIT(OPTION_JSON),
    .operands = {1, 1, "one key, as in `mcring explain -c FILE user:1`"},
    .run = explain,
};
