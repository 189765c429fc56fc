#include "state/saved_server.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "copies/invalidation.h"
#include "protocol/request.h"
#include "route/snapshot.h"
#include "server/server.h"
#include "state/saved_value.h"

/* A bitmap is null, true for one that matches every key, or else its words, the low byte first. */

static json_t *write_bitmap(const struct bitmap *bitmap)
{
    if (bitmap->matches_all || !bitmap->words)
        return bitmap->matches_all ? json_true() : json_null();
    uint64_t *words = must_calloc(BITMAP_WORDS, sizeof *words);
    for (size_t i = 0; i < BITMAP_WORDS; i++)
        words[i] = htole64(bitmap->words[i]);
    json_t *saved = saved_bytes((struct slice){(const char *)words, BITMAP_WORDS * sizeof *words});
    free(words);
    return saved;
}

static struct bitmap read_bitmap(const json_t *saved)
{
    size_t size = 0;
    char *bytes = saved_read_bytes(saved, &size);
    struct bitmap bitmap = {.matches_all = saved && !json_is_null(saved)};
    if (bytes && size == BITMAP_WORDS * sizeof(uint64_t)) {
        bitmap = (struct bitmap){.words = memcpy(must(malloc(size)), bytes, size)};
        for (size_t i = 0; i < BITMAP_WORDS; i++)
            bitmap.words[i] = le64toh(bitmap.words[i]);
    }
    free(bytes);
    return bitmap;
}

/* The keys are one text, since a JSON value for each would take several times the journal's memory.
 * Each is its kind's letter, its listener's number, a space, the key and a line feed. */

static const char kind_letters[] = {
    [JOURNAL_KEY_STALE] = 's', [JOURNAL_KEY_DOUBTFUL] = 'd', [JOURNAL_KEY_FORMER_GUEST] = 'f',
    [JOURNAL_KEY_GUEST] = 'g', [JOURNAL_KEY_CLEAN] = 'c',
};

static void write_key(void *out, const struct journal_key *key)
{
    char *text = saved_encode(key->key);
    fprintf(out, "%c%d %s\n", kind_letters[key->kind], key->listener, text);
    free(text);
}

static json_t *write_keys(const struct server *server)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    journal_each_key(server->journal, server->stopped_at, write_key, out);
    fclose(out);
    json_t *saved = must(json_stringn_nocheck(text, size));
    free(text);
    return saved;
}

static bool read_key(struct server *server, struct slice line)
{
    const char *letter =
        line.size > 0 ? memchr(kind_letters, line.data[0], sizeof kind_letters) : NULL;
    uint64_t listener;
    struct slice head = slice_next_word(&line);
    if (!letter || !slice_to_number(slice_after(head, 1), INT32_MAX, &listener))
        return false;
    struct journal_key key = {.kind = (enum journal_key_kind)(letter - kind_letters),
                              .listener = (int)listener};
    char *bytes = saved_decode(slice_next_word(&line), &key.key.size);
    key.key.data = bytes;
    bool is_valid = key.key.size > 0 && key.key.size <= KEY_SIZE_MAX && request_can_name(key.key);
    if (is_valid)
        invalidation_key_is_remembered(server, &key);
    free(bytes);
    return is_valid;
}

static bool read_journal(struct server *server, const json_t *saved)
{
    struct journal_image image = {
        .stale = read_bitmap(json_object_get(saved, "stale")),
        .guests = read_bitmap(json_object_get(saved, "guests")),
        .former_guests = read_bitmap(json_object_get(saved, "former_guests")),
        .cutoff = field_bits(saved, "cutoff"),
        .pools = field_bits(saved, "pools"),
    };
    const json_t *keys = json_object_get(saved, "keys");
    const char *cause = image.stale.matches_all
                            ? "mcring was killed, and has lost its journal"
                            : "it was a stand-in when mcring was killed; its own keys are kept";
    invalidation_server_is_remembered(
        server, &image, keys ? "it had to be purged when mcring last stopped" : cause);
    struct slice rest = {json_string_value(keys), json_string_length(keys)};
    while (rest.size > 0) {
        const char *feed = memchr(rest.data, '\n', rest.size);
        if (!feed || !read_key(server, slice_between(rest.data, feed)))
            return false;
        rest = slice_after(rest, (size_t)(feed - rest.data) + 1);
    }
    return true;
}

/* json_pack reads best with a member a line. */
/* clang-format off */

static json_t *write_journal(const struct server *server, const struct server_risk *risk)
{
    struct journal_image image = !risk ? journal_image(server->journal) : (struct journal_image){
        .stale.matches_all = risk->has_stale_keys,
        .guests.matches_all = risk->has_guests,
        .former_guests.matches_all = risk->has_former_guests,
        .cutoff = risk->has_guests || risk->has_former_guests ? 0 : risk->cutoff,
        .pools = JOURNAL_EVERY_POOL};
    return must(json_pack("{so so so sI sI so*}",
        "stale", write_bitmap(&image.stale),
        "guests", write_bitmap(&image.guests),
        "former_guests", write_bitmap(&image.former_guests),
        "cutoff", (json_int_t)image.cutoff,
        "pools", (json_int_t)image.pools,
        "keys", risk ? NULL : write_keys(server)));
}

json_t *saved_server_write(const struct endpoint *endpoint, const struct server_risk *risk,
                           int64_t now)
{
    const struct server *server = endpoint->server;
    return must(json_pack("{so sb sI sI sb so so so sb sI sI sI sb sI sb sI sI sb sb so}",
        "address", saved_address(&server->address),
        "tls", endpoint->tls != NULL,
        "timeout", (json_int_t)endpoint->timeout,
        "process", (json_int_t)server->identity,
        "has_answered", server->confirmed_at != 0,
        "replaced", saved_time(server->replaced_at, now),
        "out", saved_text(server->is_out ? server->problem : NULL),
        "out_since", saved_time(server->is_out ? server->out_since : 0, now),
        "has_joined", server->has_joined,
        "witness_address", (json_int_t)server->witness.address,
        "witness_process", (json_int_t)server->witness.identity,
        "marked_at", (json_int_t)server->marked_at,
        "owes_flush", (int)server->owes_flush,
        "flush_due", (json_int_t)server->flush_due,
        "swept", server->is_swept,
        "keys_given_up", (json_int_t)server->keys_given_up,
        "order", (json_int_t)server->share.order,
        "has_new_folds", journal_summarise(server->journal).folds != server->share.folds,
        "wants_purge", (int)server->wants_purge,
        "journal", write_journal(server, risk)));
}

/* clang-format on */

bool saved_server_read(struct endpoint *endpoint, const json_t *saved, unsigned routers,
                       struct journal_budget *budget, int64_t now)
{
    struct socket_address address;
    if (!saved_read_address(json_object_get(saved, "address"), &address))
        return false;
    struct server *server = server_new(&address, routers, budget);
    char *problem = saved_read_text(saved, "out");
    server->is_out = problem != NULL;
    (void)snprintf(server->problem, sizeof server->problem, "%s", problem ? problem : "");
    free(problem);
    server->out_since = saved_read_time(saved, "out_since", now);
    server->identity = field_bits(saved, "process");
    server->confirmed_at = field_flag(saved, "has_answered");
    server->replaced_at = saved_read_time(saved, "replaced", now);
    server->has_joined = field_flag(saved, "has_joined");
    server->witness = (struct witness){field_bits(saved, "witness_address"),
                                       field_bits(saved, "witness_process")};
    server->marked_at = field_number(saved, "marked_at");
    server->owes_flush = field_flag(saved, "owes_flush");
    server->flush_due = field_number(saved, "flush_due");
    server->is_swept = field_flag(saved, "swept");
    server->keys_given_up = (uint64_t)field_number(saved, "keys_given_up");
    if (!read_journal(server, json_object_get(saved, "journal"))) {
        server_release(server);
        return false;
    }
    invalidation_memory_is_whole(server);
    server->wants_purge = field_flag(saved, "wants_purge");
    server->share.order = (uint64_t)field_number(saved, "order");
    if (server->share.order != 0 && !field_flag(saved, "has_new_folds"))
        server->share.folds = journal_summarise(server->journal).folds;
    endpoint_occupy(endpoint, server);
    endpoint->timeout = MIN(MAX(field_number(saved, "timeout"), MILLISECOND), 3600 * SECOND);
    return true;
}
