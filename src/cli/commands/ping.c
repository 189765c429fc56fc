/* `mcring ping`: uses a proxy as an application does. It shares no protocol code with the proxy. */
#include <errno.h>
#include <libmemcached-1.0/memcached.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/byte_order_mark.h"
#include "base/clock.h"
#include "base/field.h"
#include "cli/command.h"
#include "cli/ping_targets.h"
#include "report/json.h"
#include "report/table.h"

#define PATIENCE_MILLISECONDS 3000
/* In seconds, for a key whose delete fails. */
#define LIFETIME 60

static const char *const steps[] = {"set", "get", "delete"};
static const char *const step_members[] = {"set_ms", "get_ms", "delete_ms"};

struct login {
    const char *user; /* or NULL */
    char *password;
};

/* Unlike a `password_file`, it may be a pipe, and only its first line counts. */
static char *read_password(const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t room = 0;
    char *password = NULL;
    if (file && getline(&line, &room, file) > 0) {
        const char *start = without_byte_order_mark(slice_of(line)).data;
        password = must(strndup(start, strcspn(start, "\r\n")));
    } else {
        command_complain("cannot read a password from %s: %s", path,
                         file && !ferror(file) ? "it is empty" : strerror(errno));
    }
    free(line);
    if (file)
        (void)fclose(file);
    return password;
}

static int find_login(struct login *login, const struct arguments *arguments)
{
    const char *path = arguments->options[OPTION_PASSWORD_FILE];
    const char *variable = getenv("MCRING_PASSWORD");
    *login = (struct login){.user = arguments->options[OPTION_USER]};
    if (!login->user && !path)
        return EXIT_SUCCESS;
    if (!login->user || !(path || (variable && *variable))) {
        command_complain("a login takes --user NAME, and --password-file FILE or MCRING_PASSWORD");
        return EXIT_USAGE;
    }
    login->password = path ? read_password(path) : must(strdup(variable));
    return login->password ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* These return NULL, or a problem that the caller frees. */

static char *problem_of(memcached_st *client, memcached_return_t result)
{
    if (result == MEMCACHED_SUCCESS)
        return NULL;
    if (result == MEMCACHED_AUTH_FAILURE)
        return must_format("the login was refused, or its user may not write this key");
    if (result == MEMCACHED_AUTH_PROBLEM)
        return must_format("cannot log in; it needs `users` there, and libsasl2-modules here");
    if (result == MEMCACHED_UNKNOWN_READ_FAILURE)
        return must_format("libmemcached cannot name the reply; in binary, that is usually an "
                           "unavailable server, or a listener that takes no login");
    if (result == MEMCACHED_NOTFOUND)
        return must_format("the key that was just stored is missing");
    const char *message = memcached_last_error_message(client);
    /* The library puts its own address before a message, and its source file after. */
    const char *start =
        *message == '(' && strchr(message, ' ') ? strchr(message, ' ') + 1 : message;
    const char *end = strstr(start, " -> ");
    if (memcached_last_error(client) == MEMCACHED_SUCCESS)
        return must_format("%s", memcached_strerror(client, result));
    return must_format("%.*s", (int)(end ? (size_t)(end - start) : strlen(start)), start);
}

static char *set_up(memcached_st *client, const struct address *address, const struct login *login)
{
    if (login->user && address->kind == ADDRESS_UNIX)
        return must_format("libmemcached cannot log in on a unix socket; give a TCP address");
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, PATIENCE_MILLISECONDS);
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_POLL_TIMEOUT, PATIENCE_MILLISECONDS);
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_TCP_NODELAY, address->kind != ADDRESS_UNIX);
    memcached_behavior_set(client, MEMCACHED_BEHAVIOR_BINARY_PROTOCOL, login->user != NULL);
    memcached_return_t result = MEMCACHED_SUCCESS;
    if (login->user)
        result = memcached_set_sasl_auth_data(client, login->user, login->password);
    if (result == MEMCACHED_SUCCESS)
        result = address->kind == ADDRESS_UNIX
                     ? memcached_server_add_unix_socket(client, address->socket.local.sun_path)
                     : memcached_server_add(client, address->host, address->port);
    return problem_of(client, result);
}

/* The key is its own value. */
static char *take_step(memcached_st *client, size_t step, const char *key)
{
    size_t size = strlen(key);
    if (step == 0)
        return problem_of(client, memcached_set(client, key, size, key, size, LIFETIME, 0));
    if (step == 2)
        return problem_of(client, memcached_delete(client, key, size, 0));
    size_t value_size = 0;
    uint32_t flags;
    memcached_return_t result;
    char *value = memcached_get(client, key, size, &value_size, &flags, &result);
    bool is_same = slice_equal((struct slice){value, value_size}, slice_of(key));
    free(value);
    return result != MEMCACHED_SUCCESS || is_same
               ? problem_of(client, result)
               : must_format("the value is not the one that was stored");
}

/* Each has a connection of its own, since the library shuns a server after one failure. */
static json_t *try_target(const struct ping_target *target, const struct login *login)
{
    json_t *row = must(
        json_pack("{so so so so sn sn sn}", "address", json_of_text(target->address.text), "pool",
                  json_of_text(target->pool), "server", json_of_text(target->server), "key",
                  json_of_text(target->key), step_members[0], step_members[1], step_members[2]));
    memcached_st *client = must(memcached_create(NULL));
    char *problem =
        target->problem ? must(strdup(target->problem)) : set_up(client, &target->address, login);
    for (size_t step = 0; step < COUNT_OF(steps) && !problem; step++) {
        int64_t began = clock_now();
        char *cause = take_step(client, step, target->key);
        if (cause)
            problem = must_format("%s failed: %s", steps[step], cause);
        else
            json_object_set_new(row, step_members[step],
                                json_real((double)(clock_now() - began) / MILLISECOND));
        free(cause);
    }
    json_object_set_new(row, "error", json_of_text(problem));
    free(problem);
    memcached_free(client);
    return row;
}

static void print(const json_t *rows)
{
    struct table table = {.columns = "lllrrrl"};
    table_add_all(&table, (const char *[]){"through", "pool", "owner", steps[0], steps[1], steps[2],
                                           "result", NULL});
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        table_add_all(&table, (const char *[]){field_text(row, "address"), field_text(row, "pool"),
                                               field_text(row, "server"), NULL});
        for (size_t step = 0; step < COUNT_OF(steps); step++) {
            const json_t *time = json_object_get(row, step_members[step]);
            if (json_is_real(time))
                table_add(&table, "%.2f ms", json_real_value(time));
            else
                table_add(&table, "%s", "");
        }
        table_add(&table, "%s", *field_text(row, "error") ? field_text(row, "error") : "ok");
    }
    table_write(&table, stdout);
}

static bool try_all(const struct ping_targets *targets, const struct login *login, bool is_json)
{
    json_t *rows = must(json_array());
    bool is_well = true;
    for (size_t i = 0; i < targets->count; i++) {
        json_t *row = try_target(&targets->all[i], login);
        is_well &= json_is_null(json_object_get(row, "error"));
        json_array_append_new(rows, row);
    }
    if (is_json)
        json_write_document(stdout, must(json_pack("{sb sO}", "ok", is_well, "keys", rows)));
    else
        print(rows);
    json_decref(rows);
    return is_well;
}

static int ping(const struct arguments *arguments)
{
    struct login login;
    int result = find_login(&login, arguments);
    struct ping_targets targets = {.logs_in = login.user != NULL};
    if (result == EXIT_SUCCESS)
        result = ping_targets_init(&targets, arguments->options[OPTION_CONFIG],
                                   arguments->operand_count ? arguments->operands[0] : NULL);
    if (result == EXIT_SUCCESS && !try_all(&targets, &login, arguments->options[OPTION_JSON]))
        result = EXIT_FAILURE;
    ping_targets_fini(&targets);
    free(login.password);
    return result;
}

const struct command command_ping = {
    .name = "ping",
    .summary = "store, read and delete keys through a proxy, as an application does",
    .usage =
        "Usage: mcring ping [-c FILE] [--user NAME [--password-file FILE]] [--json] [ADDRESS]\n"
        "\n"
        "Stores, reads and deletes a key through libmemcached, and prints the times. With\n"
        "-c, it does so with a key for each server. Exits 1 if any step fails. The address\n"
        "defaults to the file's listeners, or MCRING_LISTEN, or else 127.0.0.1:11211.\n"
        "MCRING_PASSWORD can stand for --password-file.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_JSON) | OPTION_BIT(OPTION_USER) |
               OPTION_BIT(OPTION_PASSWORD_FILE),
    .operands = {0, 1, "one address, as in `mcring ping 127.0.0.1:11211`"},
    .run = ping,
};
