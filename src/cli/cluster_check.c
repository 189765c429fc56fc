/* Every endpoint, all at once:  start_trial --> on_read --> rehearse --> end_trial
 * The first that passed:        check_cluster --> on_surveyed */
#include "cli/cluster_check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "base/plural.h"
#include "cli/command.h"
#include "cli/version_query.h"
#include "cluster/directory.h"
#include "cluster/layout.h"
#include "net/loop.h"

#define PATIENCE (3 * SECOND)
#define CLUSTERS_NAMED_MAX 10

struct trial {
    struct etcd *etcd; /* with one endpoint, so that no other can answer for it */
    struct directory directory;
    char *problem;
    bool has_ended;
};

struct servers {
    const struct version_query *queries;
    size_t count;
};

struct survey {
    const struct directory *directory;
    json_t *layout;
    char *rival;
    char *others; /* their names, or NULL */
    char *problem;
    bool is_refused;
    bool has_ended;
};

/* Endpoints */

static void end_trial(void *context, const struct etcd_reply *reply)
{
    struct trial *trial = context;
    if (reply->error && strstr(reply->error, "permission denied"))
        trial->problem =
            must_format("%s; if `cluster.name` is right, let it read and write the keys under %s",
                        reply->error, trial->directory.prefix);
    else if (reply->error)
        trial->problem = must(strdup(reply->error));
    trial->has_ended = true;
}

/* etcd checks the rights and the room for a transaction's operations before its conditions, and no
 * key both exists and does not. So this tries whether it could write, and never writes. */
static void rehearse(struct trial *trial)
{
    char *key = directory_key(&trial->directory, KEY_ALIVE, "check");
    struct etcd_txn *txn = etcd_txn_new();
    etcd_if_exists(txn, key);
    etcd_if_created_at(txn, key, 0);
    etcd_get_prefix(txn, trial->directory.prefix);
    etcd_put(txn, key, SLICE("true"), 0);
    etcd_commit(trial->etcd, txn, PATIENCE, end_trial, trial);
    free(key);
}

static void on_read(void *context, const struct etcd_reply *reply)
{
    struct trial *trial = context;
    if (reply->error) {
        end_trial(trial, reply);
        return;
    }
    directory_fill(&trial->directory, reply, true, true);
    rehearse(trial);
}

static void start_trial(struct trial *trial, struct loop *loop, const struct config *config,
                        size_t endpoint)
{
    static const char *const kinds[] = {KEY_SHARED, KEY_RECORDS, KEY_ALIVE};
    struct config narrowed = *config;
    narrowed.cluster.etcd += endpoint;
    narrowed.cluster.etcd_count = 1;
    trial->etcd = etcd_new(loop, &narrowed);
    directory_init(&trial->directory, config->cluster.name);
    struct etcd_txn *txn = etcd_txn_new();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char *prefix = directory_key(&trial->directory, kinds[i], "");
        etcd_get_prefix(txn, prefix);
        free(prefix);
    }
    etcd_commit(trial->etcd, txn, PATIENCE, on_read, trial);
}

/* An error begins with its endpoint, which the line has already named. */
static void print_trial(const struct trial *trial)
{
    const char *url = etcd_endpoint(trial->etcd);
    if (!trial->problem) {
        command_print("etcd %s: ok", url);
        return;
    }
    const char *named = strstr(trial->problem, url);
    const char *rest = named ? named + strlen(url) : trial->problem;
    command_print("etcd %s: FAILED: %s", url, rest + strspn(rest, ": "));
}

/* This file's servers */

/* A layout_resolver that keeps the cluster's address, since a name may have several. */
static bool resolve(void *context, const struct address *server, struct socket_address *address)
{
    const struct servers *servers = context;
    for (size_t i = 0; address->size == 0 && i < servers->count; i++) {
        if (&servers->queries[i].server->address == server)
            *address = servers->queries[i].target;
    }
    return address->size > 0;
}

static void compare_addresses(const json_t *agreed, const struct servers *servers)
{
    for (size_t i = 0; i < servers->count; i++) {
        const struct version_query *query = &servers->queries[i];
        const char *theirs = layout_address_of(agreed, &query->server->address);
        char own[SOCKET_ADDRESS_TEXT_SIZE];
        if (theirs && query->target.size > 0 &&
            strcmp(theirs, socket_address_format(&query->target, own)) != 0)
            command_print("pool %s, server %s: warning: it is %s here, but every member has to "
                          "reach it at %s",
                          query->pool->title, query->server->address.text, own, theirs);
    }
}

static void compare_layouts(const struct config *config, const json_t *state,
                            struct servers *servers)
{
    const json_t *agreed = json_object_get(state, "layout");
    json_t *layout = layout_write(config, agreed, resolve, servers);
    if (layout_digest(layout) == field_number(state, "digest"))
        command_print("cluster %s: this file has the same servers and routes",
                      config->cluster.name);
    else
        command_print("cluster %s: warning: this file has other servers or routes; a member "
                      "follows the cluster's until most members have its own",
                      config->cluster.name);
    json_decref(layout);
    compare_addresses(agreed, servers);
}

/* Other clusters */

/* The caller frees it. NULL if there are none. */
static char *list_clusters(const struct etcd_reply *reply)
{
    char *list = NULL;
    size_t count = 0;
    for (size_t i = 0; i < reply->pair_count; i++) {
        if (!slice_starts_with(slice_of(reply->pairs[i].key), SLICE(DIRECTORY_ROOT)))
            continue;
        const char *name = reply->pairs[i].key + strlen(DIRECTORY_ROOT);
        size_t size = strcspn(name, "/");
        if (strcmp(name + size, "/" KEY_STATE) != 0 || ++count > CLUSTERS_NAMED_MAX)
            continue;
        char *copy = must(strndup(name, size));
        list = must_list(list, copy);
        free(copy);
    }
    return count > CLUSTERS_NAMED_MAX ? must_list(list, "and more") : list;
}

static void on_surveyed(void *context, const struct etcd_reply *reply)
{
    struct survey *survey = context;
    survey->has_ended = true;
    survey->is_refused = reply->is_refusal;
    if (reply->error) {
        survey->problem = must(strdup(reply->error));
        return;
    }
    survey->rival = directory_find_rival(survey->directory, reply, survey->layout);
    survey->others = list_clusters(reply);
}

/* The cluster */

static void print_absence(const char *name, const struct survey *survey)
{
    command_print("cluster %s: it does not exist yet, and its first proxy will found it", name);
    command_print("cluster %s: if it is running already, `cluster.etcd` or `cluster.name` is wrong",
                  name);
    if (survey->others)
        command_print("cluster %s: etcd has these others: %s", name, survey->others);
    else if (!survey->problem)
        command_print("cluster %s: etcd has no other", name);
}

static void print_members(const struct directory *directory)
{
    size_t count = 0;
    size_t alive = 0;
    json_t *record;
    RECORDS_EACH (directory, id, record) {
        count++;
        alive += field_flag(directory->alive, id);
    }
    char *absent = must_format(", %zu of them with no lease", count - alive);
    command_print("cluster %s: it exists, with %zu member%s%s", directory->name, count,
                  plural(count), alive < count ? absent : "");
    free(absent);
}

/* Why no proxy of this release could follow that state, which may be NULL; or NULL. */
static const char *find_obstacle(const json_t *state)
{
    if (state && !json_is_object(state))
        return "its state in etcd cannot be read";
    if (field_number(state, "format") > CLUSTER_FORMAT)
        return "a newer release of mcring has changed its format; upgrade this one";
    return NULL;
}

static bool check_cluster(const struct trial *trial, struct loop *loop, const struct config *config,
                          struct servers *servers)
{
    const struct directory *directory = &trial->directory;
    const char *obstacle = find_obstacle(directory->state);
    if (obstacle) {
        command_complain("cannot join cluster %s: %s", directory->name, obstacle);
        return false;
    }
    struct survey survey = {.directory = directory,
                            .layout = layout_write(config, NULL, resolve, servers)};
    struct etcd_txn *txn = etcd_txn_new();
    etcd_get_prefix(txn, DIRECTORY_ROOT);
    etcd_commit(trial->etcd, txn, PATIENCE, on_surveyed, &survey);
    while (!survey.has_ended)
        loop_turn(loop);

    if (directory->state) {
        print_members(directory);
        compare_layouts(config, directory->state, servers);
    } else {
        print_absence(directory->name, &survey);
    }
    /* A login may be for its own cluster alone. */
    if (survey.is_refused)
        command_print("cluster %s: this login may not read all of " DIRECTORY_ROOT ", so another "
                      "cluster on these servers would go unnoticed",
                      directory->name);
    else if (survey.problem)
        command_complain("cannot look for other clusters: %s", survey.problem);
    if (survey.rival)
        command_complain("%s", survey.rival);
    bool can_join = !survey.rival && (!survey.problem || survey.is_refused);
    json_decref(survey.layout);
    free(survey.rival);
    free(survey.others);
    free(survey.problem);
    return can_join;
}

bool cluster_check(const struct config *config, const struct version_query *servers, size_t count)
{
    struct loop loop;
    if (!loop_init(&loop)) {
        command_complain("cannot try etcd: %s", strerror(errno));
        return false;
    }
    size_t endpoints = config->cluster.etcd_count;
    struct trial *trials = must_calloc(endpoints, sizeof *trials);
    for (size_t i = 0; i < endpoints; i++)
        start_trial(&trials[i], &loop, config, i);

    const struct trial *passed = NULL;
    size_t failed = 0;
    for (const struct trial *trial = trials; trial < trials + endpoints; trial++) {
        while (!trial->has_ended)
            loop_turn(&loop);
        print_trial(trial);
        failed += trial->problem != NULL;
        if (!passed && !trial->problem)
            passed = trial;
    }
    bool can_join =
        passed && check_cluster(passed, &loop, config, &(struct servers){servers, count});
    if (failed > 0)
        command_complain("%zu of %zu endpoint%s of etcd failed", failed, endpoints,
                         plural(endpoints));

    for (size_t i = 0; i < endpoints; i++) {
        etcd_free(trials[i].etcd);
        directory_fini(&trials[i].directory);
        free(trials[i].problem);
    }
    free(trials);
    loop_fini(&loop);
    return can_join && failed == 0;
}
