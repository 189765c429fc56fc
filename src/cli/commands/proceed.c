/* `mcring proceed`: the operator's word in place of a fence that cannot complete. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/field.h"
#include "cli/command.h"
#include "cli/status/fetch.h"

#define PERIOD (20 * MILLISECOND)
/* For the coordinator to act on the word. */
#define PATIENCE (5 * SECOND)

/* The status's field "cluster", which the caller takes. NULL, having said why, if there is none. */
static json_t *fetch_cluster(struct control_link *link)
{
    json_t *document = status_fetch_with_members(link);
    json_t *cluster = json_object_get(document, "cluster");
    if (document && !json_is_object(cluster))
        command_complain("this proxy is in no cluster, so there is nothing to vouch for");
    cluster = json_is_object(cluster) ? json_incref(cluster) : NULL;
    json_decref(document);
    return cluster;
}

static bool is_fencing(const json_t *cluster)
{
    return json_is_array(json_object_get(cluster, "fencing"));
}

/* Says why if it returns false. */
static bool can_vouch(const json_t *cluster)
{
    if (!field_flag(cluster, "has_lease"))
        command_complain("this proxy is out of touch with cluster %s, so it cannot pass your word "
                         "on; bring etcd back, or run this on another member",
                         field_text(cluster, "name"));
    else if (!is_fencing(cluster))
        command_complain("cluster %s is fencing nobody, so there is nothing to vouch for",
                         field_text(cluster, "name"));
    return field_flag(cluster, "has_lease") && is_fencing(cluster);
}

static void explain(const json_t *cluster)
{
    const json_t *expelled = json_object_get(cluster, "fencing");
    command_print("Cluster %s has waited %.0f s to be sure that no proxy is serving outside it.",
                  field_text(cluster, "name"), field_real(cluster, "change_seconds"));
    puts("You are about to vouch that these have stopped, or can reach no server:");
    for (size_t i = 0; i < json_array_size(expelled); i++) {
        const char *name = json_string_value(json_array_get(expelled, i));
        command_print("  %s, which was expelled", name ? name : "a member");
    }
    puts("  any proxy of this cluster that `mcring status` does not list as a member\n"
         "If one of them is still serving, clients may read stale values.");
}

/* A script has given its word by running the command. */
static bool is_confirmed(void)
{
    char answer[8] = "";
    if (!isatty(STDIN_FILENO))
        return true;
    (void)fflush(stdout);
    fputs("Go on? [y/N] ", stderr);
    if (fgets(answer, sizeof answer, stdin) &&
        (strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0))
        return true;
    command_complain("nothing was changed");
    return false;
}

static bool vouch(struct control_link *link, int64_t fence)
{
    char *request = must_format(CONTROL_SOCKET_PROCEED "%lld", (long long)fence);
    const char *answer = control_link_ask(link, request, CONTROL_LINK_PATIENCE);
    bool is_taken = strcmp(answer, CONTROL_SOCKET_VOUCHED) == 0;
    if (!is_taken)
        control_link_explain(link);
    free(request);
    return is_taken;
}

static bool await_end(struct control_link *link, int64_t fence)
{
    for (int64_t deadline = clock_now() + PATIENCE; clock_now() < deadline; usleep(PERIOD)) {
        json_t *cluster = fetch_cluster(link);
        if (!cluster)
            return false;
        bool has_ended = !is_fencing(cluster);
        bool is_another = field_number(cluster, "fence") != fence;
        json_decref(cluster);
        if (has_ended) {
            puts("The cluster has gone on.");
            return true;
        }
        if (is_another) {
            command_complain("the cluster has raised another fence, which your word does not "
                             "cover; run `mcring status`");
            return false;
        }
    }
    command_complain("the proxy has your word, but the coordinator has yet to act on it; run "
                     "`mcring status`");
    return false;
}

static int proceed(const struct arguments *arguments)
{
    struct control_link link;
    int result = control_link_reach(&link, "proceed", arguments);
    if (result != EXIT_SUCCESS)
        return result;
    json_t *cluster = fetch_cluster(&link);
    bool has_gone_on = false;
    if (cluster && can_vouch(cluster)) {
        int64_t fence = field_number(cluster, "fence");
        explain(cluster);
        has_gone_on = is_confirmed() && vouch(&link, fence) && await_end(&link, fence);
    }
    json_decref(cluster);
    control_link_close(&link);
    return has_gone_on ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_proceed = {
    .name = "proceed",
    .summary = "tell a cluster that the members it has expelled have stopped",
    .usage = "Usage: mcring proceed -c FILE\n"
             "\n"
             "A cluster makes no change until it is sure that the members it has expelled have\n"
             "stopped. If too few servers answer for that, this gives your word instead, through\n"
             "the file's `control` socket. Stop those proxies first: if one is still serving,\n"
             "clients may read stale values. On a terminal, it asks before it goes on.\n"
             "MCRING_CONFIG can stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG),
    .run = proceed,
};
