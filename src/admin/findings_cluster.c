#include "admin/findings_cluster.h"

#include <stdlib.h>

#include "admin/status.h"
#include "base/alloc.h"
#include "base/field.h"

#define NAMED_MAX 5

/* The first few texts of an array, or NULL for none. The caller frees it. */
static char *list_texts(const json_t *texts)
{
    char *list = NULL;
    size_t count = json_array_size(texts);
    for (size_t i = 0; i < count && i < NAMED_MAX; i++)
        list = must_list(list, json_string_value(json_array_get(texts, i)));
    char *longer =
        count > NAMED_MAX ? must_format("%s and %zu more", list, count - NAMED_MAX) : NULL;
    if (longer)
        free(list);
    return longer ? longer : list;
}

/* The same for the names of the members whose field has that value. */
static char *list_members(const json_t *cluster, const char *field, bool value)
{
    const json_t *members = json_object_get(cluster, "members");
    json_t *names = must(json_array());
    for (size_t i = 0; i < json_array_size(members); i++) {
        if (field_flag(json_array_get(members, i), field) == value)
            json_array_append(names, json_object_get(json_array_get(members, i), "name"));
    }
    char *list = list_texts(names);
    json_decref(names);
    return list;
}

/* Takes `list`, and adds nothing if that is NULL. */
static void add_list(struct findings *findings, unsigned lists, const char *lead, char *list)
{
    if (list)
        findings_add(findings, lists, "%s: %s", lead, list);
    free(list);
}

static void judge_members(struct findings *findings, const json_t *cluster)
{
    const json_t *members = json_object_get(cluster, "members");
    add_list(findings, BOTH,
             "these members have other servers, routes or failover settings, and follow the others "
             "until most have the same",
             list_members(cluster, "file_differs", true));
    add_list(findings, BOTH, "these members have lost their lease",
             list_members(cluster, "has_lease", false));
    for (size_t i = 0, named = 0; i < json_array_size(members) && named < NAMED_MAX; i++) {
        const json_t *member = json_array_get(members, i);
        char *unreached = list_texts(json_object_get(member, "cannot_reach"));
        char *unclean = list_texts(json_object_get(member, "has_stale_keys_on"));
        if (unreached)
            findings_add(findings, BOTH, "member %s cannot reach %s", field_text(member, "name"),
                         unreached);
        else if (unclean)
            findings_add(findings, UNFINISHED, "member %s has stale keys to delete on %s",
                         field_text(member, "name"), unclean);
        named += unreached || unclean;
        free(unreached);
        free(unclean);
    }
}

static void judge_change(struct findings *findings, const json_t *cluster)
{
    bool is_stuck = field_real(cluster, "change_seconds") > field_real(cluster, "lease_seconds");
    unsigned lists = is_stuck ? BOTH : UNFINISHED;
    const json_t *fencing = json_object_get(cluster, "fencing");
    add_list(findings, lists, "a change waits for these members",
             list_members(cluster, "awaited", true));
    add_list(findings, lists,
             "a change waits until these expelled members are sure to have stopped",
             list_texts(fencing));
    if (json_is_array(fencing) && is_stuck)
        findings_add(
            findings, BOTH,
            "too few servers answer to make sure that no proxy outside the cluster is serving; "
            "if none is, run `mcring proceed`");
    if (field_flag(cluster, "restored"))
        findings_add(findings, UNFINISHED,
                     "etcd had lost the cluster's state, and members may still be returning");
    if (field_flag(cluster, "file_differs") && *field_text(cluster, "resize_waits"))
        findings_add(findings, UNFINISHED, "a change of servers has to wait, as %s",
                     field_text(cluster, "resize_waits"));
    if (!field_flag(cluster, "calm") && findings->unfinished.count == 0)
        findings_add(findings, lists, "the cluster has yet to finish a change");
}

void findings_judge_cluster(struct findings *findings, const struct status *status)
{
    const json_t *cluster = status->cluster;
    status->source->look_at_members(status->source->context);
    if (!field_flag(cluster, "serving"))
        findings_add(findings, BOTH,
                     "this proxy cannot tell that it is in step with the cluster, so "
                     "its reads miss and its writes fail");
    if (*field_text(cluster, "state_problem"))
        findings_add(findings, BOTH, "the cluster's state is of no use: %s",
                     field_text(cluster, "state_problem"));
    if (!field_flag(cluster, "has_lease")) {
        const char *problem = field_text(cluster, "etcd_problem");
        findings_add(findings, BOTH,
                     "this proxy is out of touch with the cluster, so it can take part in no "
                     "failover or resize: %s",
                     *problem ? problem : "etcd has yet to answer");
        return;
    }
    if (json_is_null(json_object_get(cluster, "members")))
        findings_add(findings, UNFINISHED, "the list of members has yet to be read");
    if (!field_flag(cluster, "has_coordinator"))
        findings_add(findings, UNFINISHED, "the cluster has yet to elect a coordinator");
    judge_members(findings, cluster);
    judge_change(findings, cluster);
}
