/* Runs src/etcd for test_etcd_client.py, by the file that its argument names. Each line of
 * input is a JSON array of a function and its arguments. Each callback prints a JSON object. */
#include <event2/buffer.h>
#include <event2/event.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/config.h"
#include "etcd/etcd.h"
#include "net/loop.h"

static struct etcd *etcd;
static const char *path;
static int64_t timeout = 10 * SECOND;
static bool has_input = true;

static struct config *load(void)
{
    struct config_notes notes = {0};
    struct config *config = config_load(&(struct config_source){.path = path}, &notes);
    if (!config) {
        (void)fprintf(stderr, "%s\n", notes.notes[0].text);
        _Exit(EXIT_FAILURE);
    }
    config_notes_fini(&notes);
    return config;
}

/* A change to the key `cancel` does that from within the callback. */
static void print(void *source, const struct etcd_reply *reply)
{
    json_t *pairs = json_array();
    for (size_t i = 0; i < reply->pair_count; i++) {
        const struct etcd_pair *pair = &reply->pairs[i];
        json_t *value =
            pair->value.data ? json_stringn(pair->value.data, pair->value.size) : json_null();
        json_array_append_new(pairs,
                              json_pack("[soII]", pair->key, value, (json_int_t)pair->created,
                                        (json_int_t)pair->modified));
        if (strcmp(pair->key, "cancel") == 0)
            etcd_cancel(etcd);
    }
    json_t *line = json_pack(
        "{ss ss ss? sb sI sb sI so}", "source", source, "endpoint", etcd_endpoint(etcd), "error",
        reply->error, "is_refusal", reply->is_refusal, "revision", (json_int_t)reply->revision,
        "has_succeeded", reply->has_succeeded, "lease", (json_int_t)reply->lease, "pairs", pairs);
    json_dumpf(line, stdout, 0);
    puts("");
    (void)fflush(stdout);
    json_decref(line);
}

static const char *text_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

static int64_t number_at(const json_t *words, size_t index)
{
    return json_integer_value(json_array_get(words, index));
}

static bool is(const json_t *words, const char *name)
{
    return strcmp(text_at(words, 0), name) == 0;
}

static void add_step(struct etcd_txn *txn, const json_t *step)
{
    const char *key = text_at(step, 1);
    struct slice value = {text_at(step, 2), json_string_length(json_array_get(step, 2))};
    if (is(step, "if_created_at"))
        etcd_if_created_at(txn, key, number_at(step, 2));
    else if (is(step, "if_modified_at"))
        etcd_if_modified_at(txn, key, number_at(step, 2));
    else if (is(step, "if_exists"))
        etcd_if_exists(txn, key);
    else if (is(step, "if_none_created_after"))
        etcd_if_none_created_after(txn, key, number_at(step, 2));
    else if (is(step, "put"))
        etcd_put(txn, key, value, number_at(step, 3));
    else if (is(step, "delete"))
        etcd_delete(txn, key);
    else if (is(step, "get"))
        etcd_get(txn, key);
    else
        etcd_get_prefix(txn, key);
}

static void commit(const json_t *words)
{
    struct etcd_txn *txn = etcd_txn_new();
    for (size_t i = 1; i < json_array_size(words); i++)
        add_step(txn, json_array_get(words, i));
    etcd_commit(etcd, txn, timeout, print, "commit");
}

static void reload(void)
{
    struct config *config = load();
    etcd_configure(etcd, config);
    config_free(config);
}

static void run(const json_t *words)
{
    if (is(words, "commit"))
        commit(words);
    else if (is(words, "grant"))
        etcd_grant(etcd, number_at(words, 1), timeout, print, "grant");
    else if (is(words, "keep_alive"))
        etcd_keep_alive(etcd, number_at(words, 1), timeout, print, "keep_alive");
    else if (is(words, "revoke"))
        etcd_revoke(etcd, number_at(words, 1), timeout, print, "revoke");
    else if (is(words, "watch"))
        etcd_watch(etcd, text_at(words, 1), number_at(words, 2), print, "watch");
    else if (is(words, "timeout"))
        timeout = number_at(words, 1) * MILLISECOND;
    else if (is(words, "reload"))
        reload();
    else
        print("endpoint", &(struct etcd_reply){0});
}

static void on_input(evutil_socket_t input, short events, void *buffer)
{
    (void)events;
    has_input = evbuffer_read(buffer, input, -1) > 0;
    for (char *line; (line = evbuffer_readln(buffer, NULL, EVBUFFER_EOL_LF)); free(line)) {
        json_t *words = must(json_loads(line, JSON_ALLOW_NUL, NULL));
        run(words);
        json_decref(words);
    }
}

int main(int count, char **arguments)
{
    struct loop loop;
    if (count != 2 || !loop_init(&loop))
        return EXIT_FAILURE;
    (void)signal(SIGPIPE, SIG_IGN);
    path = arguments[1];
    struct config *config = load();
    etcd = etcd_new(&loop, config);
    config_free(config);

    struct evbuffer *buffer = evbuffer_new();
    struct event *input =
        event_new(loop.base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, buffer);
    loop_watch(input);
    while (has_input)
        loop_turn(&loop);
    event_free(input);
    evbuffer_free(buffer);
    etcd_free(etcd);
    loop_fini(&loop);
    return EXIT_SUCCESS;
}
