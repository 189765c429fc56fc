#include "etcd/answer.h"

#include <event2/http.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/escape.h"
#include "etcd/encoding.h"

#define QUOTE_SIZE_MAX 200

/* Errors */

/* etcd's own clients also go by these words, since many errors share a code. */
static const struct known_error {
    const char *words;
    const char *cause;
    enum etcd_outcome outcome;
    bool names_user;
} known_errors[] = {
    {"no leader", "it has no leader", ETCD_FAILED, false},
    {"authentication is not enabled", "it takes no logins", ETCD_HAS_NO_LOGINS, false},
    {"authentication failed", "wrong user or password", ETCD_REFUSED, true},
    {"user name is empty", "a login is required", ETCD_NEEDS_LOGIN, false},
    {"invalid auth token", "it does not accept the token", ETCD_NEEDS_LOGIN, true},
    {"revision of auth store is old", "it does not accept the token", ETCD_NEEDS_LOGIN, true},
    {"revision in header is old", "it does not accept the token", ETCD_NEEDS_LOGIN, true},
    {"permission denied", "permission denied", ETCD_REFUSED, true},
    {"CommonName of client", "with logins on, it takes no client certificate with a common name",
     ETCD_REFUSED, false},
    {"request is too large", "the request is too large", ETCD_REFUSED, false},
    {"message larger than max", "the request is too large", ETCD_REFUSED, false},
    {"too many operations", "the transaction has too many operations", ETCD_REFUSED, false},
    {"duplicate key", "the transaction writes a key twice", ETCD_DECLINED, false},
    {"database space exceeded", "its database is full", ETCD_DECLINED, false},
    {"requested lease not found", "the lease has ended", ETCD_HAS_NO_LEASE, false},
    {"HTTP request to an HTTPS server", "it expects https://", ETCD_FAILED, false},
};

/* Takes `cause`. */
static void fail(struct etcd_answer *answer, enum etcd_outcome outcome, char *cause)
{
    free(answer->cause);
    answer->outcome = outcome;
    answer->cause = cause;
}

static bool recognise(struct etcd_answer *answer, struct slice message, const char *user)
{
    for (size_t i = 0; message.size > 0 && i < COUNT_OF(known_errors); i++) {
        const struct known_error *known = &known_errors[i];
        if (!memmem(message.data, message.size, known->words, strlen(known->words)))
            continue;
        fail(answer, known->outcome,
             known->names_user && user ? must_format("%s for user %s", known->cause, user)
                                       : must(strdup(known->cause)));
        return true;
    }
    return false;
}

static void read_error(struct etcd_answer *answer, const char *message, const char *user)
{
    if (recognise(answer, slice_of(message), user))
        return;
    char *quote =
        escape_text((struct slice){message, strnlen(message, QUOTE_SIZE_MAX)}, ESCAPE_CONTROLS);
    fail(answer, ETCD_FAILED, must_format("it answered '%s'", quote));
    free(quote);
}

/* NULL if there is none. A stream wraps its error, as it does its results. */
static const char *find_error(const json_t *document)
{
    const json_t *wrapped = json_object_get(document, "error");
    const json_t *error = json_is_object(wrapped) ? wrapped : document;
    bool has_code = json_object_get(error, "code") || json_object_get(error, "grpc_code");
    return has_code ? json_string_value(json_object_get(error, "message")) : NULL;
}

static void read_cancellation(struct etcd_answer *answer, const char *user)
{
    const char *reason = json_string_value(json_object_get(answer->result, "cancel_reason"));
    if (etcd_decode_number(json_object_get(answer->result, "compact_revision")) > 0)
        fail(answer, ETCD_DECLINED, must(strdup("it has compacted changes that the watch needs")));
    else if (reason && *reason)
        read_error(answer, reason, user);
    else
        fail(answer, ETCD_FAILED, must(strdup("it has cancelled the watch")));
}

/* Results */

static void add_pair(struct etcd_answer *answer, const json_t *fields, bool is_deleted)
{
    struct etcd_pair *pair = &answer->pairs[answer->pair_count++];
    pair->key = etcd_decode_bytes(json_object_get(fields, "key")).data;
    if (!is_deleted)
        pair->value = etcd_decode_bytes(json_object_get(fields, "value"));
    pair->created = etcd_decode_number(json_object_get(fields, "create_revision"));
    pair->modified = etcd_decode_number(json_object_get(fields, "mod_revision"));
    if (!pair->key || (!is_deleted && !pair->value.data))
        fail(answer, ETCD_FAILED, must(strdup("it is not etcd: a key or a value is not base64")));
}

static const json_t *pairs_of(const json_t *responses, size_t index)
{
    return json_object_get(json_object_get(json_array_get(responses, index), "response_range"),
                           "kvs");
}

static void read_gets(struct etcd_answer *answer, const json_t *responses)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(responses); i++)
        count += json_array_size(pairs_of(responses, i));
    answer->pairs = must_calloc(count, sizeof *answer->pairs);
    for (size_t i = 0; i < json_array_size(responses); i++) {
        const json_t *pairs = pairs_of(responses, i);
        for (size_t j = 0; j < json_array_size(pairs); j++)
            add_pair(answer, json_array_get(pairs, j), false);
    }
}

static void read_events(struct etcd_answer *answer, const json_t *events)
{
    answer->pairs = must_calloc(json_array_size(events), sizeof *answer->pairs);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *type = json_string_value(json_object_get(event, "type"));
        add_pair(answer, json_object_get(event, "kv"), type && strcmp(type, "DELETE") == 0);
    }
}

static void read_result(struct etcd_answer *answer, const json_t *header, const char *user)
{
    const json_t *events = json_object_get(answer->result, "events");
    answer->revision = etcd_decode_number(json_object_get(header, "revision"));
    if (json_is_true(json_object_get(answer->result, "canceled")))
        read_cancellation(answer, user);
    else if (events)
        read_events(answer, events);
    else
        read_gets(answer, json_object_get(answer->result, "responses"));
}

void etcd_answer_init(struct etcd_answer *answer, int status, struct slice body, const char *user)
{
    json_t *document = json_loadb(body.data, body.size, JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *wrapped = json_object_get(document, "result");
    *answer = (struct etcd_answer){.document = document, .result = wrapped ? wrapped : document};
    const json_t *header = json_object_get(answer->result, "header");
    const char *error = find_error(document);
    if (error)
        read_error(answer, error, user);
    else if (status == HTTP_OK && json_is_object(header))
        read_result(answer, header, user);
    else if (status != HTTP_BADREQUEST ||
             !recognise(answer, (struct slice){body.data, MIN(body.size, QUOTE_SIZE_MAX)}, user))
        fail(answer, ETCD_FAILED,
             must_format("it is not etcd 3.4 or later, or its JSON gateway is off (HTTP status %d)",
                         status));
}

void etcd_answer_fini(struct etcd_answer *answer)
{
    for (size_t i = 0; i < answer->pair_count; i++) {
        free((char *)answer->pairs[i].key);
        free((char *)answer->pairs[i].value.data);
    }
    free(answer->pairs);
    free(answer->cause);
    json_decref(answer->document);
}
