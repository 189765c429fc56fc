#include "cli/status/print_cluster.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/field.h"
#include "base/plural.h"
#include "cli/command.h"
#include "report/table.h"

/* With more members than this, those that have nothing to say are only counted. */
#define MEMBER_ROWS_MAX 12

static bool has_any(const json_t *member, const char *list)
{
    return json_array_size(json_object_get(member, list)) > 0;
}

/* Why a member is shown in a large fleet, with the best reason first. */
enum interest {
    INTEREST_ROLE,
    INTEREST_AWAITED,
    INTEREST_TROUBLE,
    INTEREST_NONE,
};

static enum interest interest_of(const json_t *member)
{
    if (field_flag(member, "self") || field_flag(member, "coordinator"))
        return INTEREST_ROLE;
    if (field_flag(member, "awaited"))
        return INTEREST_AWAITED;
    bool is_troubled = !field_flag(member, "has_lease") || field_flag(member, "file_differs") ||
                       has_any(member, "cannot_reach") || has_any(member, "has_stale_keys_on");
    return is_troubled ? INTEREST_TROUBLE : INTEREST_NONE;
}

static int compare_members(const void *a, const void *b)
{
    const json_t *first = *(const json_t *const *)a;
    const json_t *second = *(const json_t *const *)b;
    int order = (int)interest_of(first) - (int)interest_of(second);
    return order ? order : strverscmp(field_text(first, "name"), field_text(second, "name"));
}

/* Takes `notes`, which may be NULL, and returns them with a note on those texts, if there are any.
 */
static char *note_list(char *notes, const char *lead, const json_t *texts)
{
    size_t count = json_array_size(texts);
    const char *first = json_string_value(json_array_get(texts, 0));
    if (!first)
        return notes;
    char *note = count == 1 ? must_format("%s %s", lead, first)
                            : must_format("%s %s and %zu more", lead, first, count - 1);
    notes = must_list(notes, note);
    free(note);
    return notes;
}

static void add_member(struct table *table, const json_t *member)
{
    char *notes = NULL;
    if (field_flag(member, "awaited"))
        notes = must_list(notes, "a change waits for it");
    if (!field_flag(member, "has_lease"))
        notes = must_list(notes, "has lost its lease");
    if (field_flag(member, "file_differs"))
        notes = must_list(notes, "its file differs");
    notes = note_list(notes, "cannot reach", json_object_get(member, "cannot_reach"));
    notes = note_list(notes, "has stale keys on", json_object_get(member, "has_stale_keys_on"));
    table_add(table, "%s%s", field_text(member, "name"),
              field_flag(member, "self") ? " (this proxy)" : "");
    table_add(table, "%s", field_flag(member, "coordinator") ? "coordinator" : "");
    table_add(table, "%s", field_text(member, "zone"));
    table_add(table, "%s", field_text(member, "version"));
    table_add(table, "%lld", (long long)field_number(member, "epoch"));
    table_add(table, "%s", notes ? notes : "");
    free(notes);
}

static void print_members(const json_t *members)
{
    size_t count = json_array_size(members);
    const json_t **sorted = must_calloc(count, sizeof(const json_t *));
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(members, i);
    qsort(sorted, count, sizeof(const json_t *), compare_members);

    size_t quiet = 0;
    size_t troubled = 0;
    struct table table = {.columns = "llllrl"};
    table_add_all(
        &table, (const char *const[]){"member", "role", "zone", "version", "epoch", "notes", NULL});
    for (size_t i = 0; i < count; i++) {
        if (count > MEMBER_ROWS_MAX && interest_of(sorted[i]) == INTEREST_NONE)
            quiet++;
        else if (i >= MEMBER_ROWS_MAX)
            troubled++;
        else
            add_member(&table, sorted[i]);
    }
    table_write(&table, stdout);
    free(sorted);
    if (troubled > 0)
        printf("  and %zu more with notes\n", troubled);
    if (quiet > 0)
        printf("  and %zu in step\n", quiet);
}

static void print_change(const json_t *cluster)
{
    const json_t *fencing = json_object_get(cluster, "fencing");
    long long epoch = field_number(cluster, "epoch");
    if (epoch == field_number(cluster, "agreed_epoch"))
        return;
    printf("  epoch %lld has waited %.1f s for agreement\n", epoch,
           field_real(cluster, "change_seconds"));
    char *expelled = note_list(NULL, "expelled member", fencing);
    if (json_is_array(fencing))
        command_print("  it waits for a fence against %s",
                      expelled ? expelled : "any proxy that serves outside the cluster");
    free(expelled);
}

void status_print_cluster(const json_t *cluster)
{
    if (!json_is_object(cluster))
        return;
    const char *name = field_text(cluster, "name");
    const json_t *members = json_object_get(cluster, "members");
    size_t count = json_array_size(members);
    putchar('\n');
    if (!field_flag(cluster, "has_lease"))
        command_print("cluster %s: out of touch for %.0f s, so its members are not known; this "
                      "proxy is %s",
                      name, field_real(cluster, "etcd_away_seconds"),
                      field_flag(cluster, "serving") ? "still serving" : "not serving");
    else if (count == 0)
        command_print("cluster %s: its members have yet to be read from %s", name,
                      field_text(cluster, "etcd"));
    else
        command_print(
            "cluster %s: %zu member%s%s, agreed on epoch %lld, through %s", name, count,
            plural(count), field_flag(cluster, "has_coordinator") ? "" : " and no coordinator",
            (long long)field_number(cluster, "agreed_epoch"), field_text(cluster, "etcd"));
    print_change(cluster);
    if (count > 0)
        print_members(members);
}
