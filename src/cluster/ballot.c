#include "cluster/ballot.h"

#include <sys/param.h>

#include "base/alloc.h"

/* The state has the keys in doubt of so many members for each server. */
#define DOUBTERS_MAX 8

static void count_server(json_t *tally, const char *id, const json_t *report)
{
    static const char *const fields[] = {"down", "failing", "owes", "lags"};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (json_object_get(report, fields[i]))
            field_set_number(tally, fields[i], field_number(tally, fields[i]) + 1);
    }
    if (json_object_get(report, "down") && !json_object_get(tally, "reason"))
        field_set_text(tally, "reason", field_text(report, "down"));
    json_t *doubts = json_object_get(report, "doubts");
    if (doubts && json_object_size(field_object(tally, "doubts")) < DOUBTERS_MAX)
        json_object_set(field_object(tally, "doubts"), id, doubts);
}

/* This much counts of a member that has left too. */
static void count_legacy(struct ballot *ballot, const json_t *record, const json_t *state)
{
    int64_t fence = field_number(state, "fence");
    ballot->validity = MAX(ballot->validity, field_number(record, "validity"));
    ballot->has_permitted |= field_number(record, "permitted") == fence;
    ballot->is_vouched_for |= field_number(record, "vouches") == fence;
    json_t *report;
    SERVERS_EACH (record, address, report) {
        json_t *tally = field_object(ballot->servers, address);
        enum purge_scope scope = purge_scope_named(field_text(report, "purge"));
        field_set_number(tally, "purge", MAX(field_number(tally, "purge"), scope));
    }
}

static const json_t *find_majority(const struct ballot *ballot, const struct directory *directory)
{
    /* Boyer and Moore's vote finds the only digest that can have one. */
    int64_t digest = 0;
    size_t lead = 0;
    json_t *record;
    RECORDS_EACH (directory, id, record) {
        digest = lead == 0 ? field_number(record, "digest") : digest;
        lead += field_number(record, "digest") == digest ? 1 : (size_t)-1;
    }
    size_t votes = 0;
    RECORDS_EACH (directory, id, record)
        votes += field_number(record, "digest") == digest;
    char name[DIGEST_TEXT_SIZE];
    const json_t *layout = json_object_get(directory->layouts, directory_name_digest(digest, name));
    return 2 * votes > ballot->voters && digest != field_number(directory->state, "digest") ? layout
                                                                                            : NULL;
}

void ballot_init(struct ballot *ballot, const struct directory *directory)
{
    *ballot = (struct ballot){.servers = must(json_object())};
    const char *key;
    json_t *record;
    json_object_foreach (directory->records, key, record)
        count_legacy(ballot, record, directory->state);
    RECORDS_EACH (directory, id, record) {
        ballot->voters++;
        ballot->behind += field_number(record, "epoch") != field_number(directory->state, "epoch");
        json_t *report;
        SERVERS_EACH (record, address, report)
            count_server(field_object(ballot->servers, address), id, report);
    }
    json_t *batch;
    json_object_foreach (directory->batches, key, batch) {
        json_t *tally = field_object(ballot->servers, field_text(batch, "server"));
        field_set_number(tally, "owes",
                         field_number(tally, "owes") + field_flag(batch, "has_debts"));
    }
    ballot->layout = find_majority(ballot, directory);
}

void ballot_fini(struct ballot *ballot)
{
    json_decref(ballot->servers);
}

size_t ballot_count(const struct ballot *ballot, const char *address, const char *field)
{
    return (size_t)field_number(json_object_get(ballot->servers, address), field);
}

const char *ballot_reason(const struct ballot *ballot, const char *address)
{
    return field_text(json_object_get(ballot->servers, address), "reason");
}

enum purge_scope ballot_purge(const struct ballot *ballot, const char *address)
{
    return (enum purge_scope)ballot_count(ballot, address, "purge");
}

json_t *ballot_doubts(const struct ballot *ballot, const char *address)
{
    return json_object_get(json_object_get(ballot->servers, address), "doubts");
}

bool record_is_fit(const json_t *record, const json_t *state)
{
    bool is_fit = field_number(record, "digest") == field_number(state, "digest") &&
                  !field_flag(record, "is_leaving") && !field_flag(record, "is_flapping");
    json_t *report;
    SERVERS_EACH (record, address, report) {
        const json_t *server = document_server(state, address);
        is_fit &= !json_object_get(report, "down") ||
                  (json_object_get(server, "out") && !field_number(server, "returning"));
    }
    return is_fit;
}
