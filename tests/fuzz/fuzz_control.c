/* Both ends of the control socket: a request to a proxy, and the answers that a command reads. */
#include <ctype.h>
#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/caller.h"
#include "admin/key_search.h"
#include "admin/status.h"
#include "admin/viewer.h"
#include "base/alloc.h"
#include "cli/command.h"
#include "isolation.h"
#include "site.h"
#include "worker/workers.h"

#define TURNS 4

/* The proxy's end */

struct proxy {
    struct loop loop;
    struct workers *workers;
    struct status_source source;
    struct status_history history;
};

/* As while it starts. */
static struct status *gather(void *context)
{
    struct proxy *proxy = context;
    struct status *status = status_new(proxy->workers, NULL, NULL, NULL, &proxy->history);
    status->source = &proxy->source;
    return status;
}

static void do_nothing(void *context)
{
    (void)context;
}

static void on_report(void *context, enum workers_report report)
{
    (void)context, (void)report;
}

static enum file_state check_file(void *context)
{
    (void)context;
    return FILE_APPLIED;
}

/* An answer is lines of text, and a request that is not whole gets none. */
static void check_answer(int socket, struct slice request)
{
    char answer[16384];
    ssize_t size = read(socket, answer, sizeof answer);
    CHECK(size <= 0 || memchr(request.data, '\n', request.size) || request.size >= 1024);
    CHECK(size <= 0 || (islower((unsigned char)answer[0]) && memchr(answer, '\n', (size_t)size)));
}

static void run_request(struct slice input)
{
    struct proxy proxy = {.source = {.gather = gather,
                                     .probe_afresh = do_nothing,
                                     .check_file = check_file,
                                     .context = &proxy}};
    CHECK(loop_init(&proxy.loop));
    struct workers *workers = proxy.workers = must(workers_new(&proxy.loop, 1, on_report, NULL));
    struct snapshot_plan plan = site_plan();
    plan.router_count = workers_router_count(workers);
    plan.book = &workers->book;
    struct snapshot *snapshot = snapshot_new(&plan);
    workers_install(workers, snapshot);
    struct callers callers = {.loop = &proxy.loop, .workers = workers, .source = &proxy.source};
    list_init(&callers.all);
    list_init(&callers.viewers);
    list_init(&callers.searches);

    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    CHECK(write(pair[0], input.data, input.size) >= 0);
    caller_start(&callers, pair[1]);
    for (int turn = 0; turn < TURNS; turn++) {
        event_base_loopexit(proxy.loop.base, NULL); /* So that it does not wait. */
        loop_turn(&proxy.loop);
        workers_nudge(workers); /* With a letter to read, it does not wait. */
        worker_turn(workers->threads[0]);
    }
    check_answer(pair[0], input);
    close(pair[0]);

    callers_close(&callers);
    viewers_close(&callers.viewers);
    workers_stop(workers, NULL);
    viewers_free(&callers.viewers);
    key_searches_free(&callers.searches);
    snapshot_free(snapshot);
    workers_free(workers);
    loop_fini(&proxy.loop);
}

/* A command's end */

/* It prints no control character, and fails only with the status for that. */
static void run_command(const struct command *command, struct slice answers, unsigned flags)
{
    struct arguments arguments = {
        .options = {[OPTION_CONFIG] = isolated_file(SLICE("control: /nonexistent/control.sock")),
                    [OPTION_PREFIX] = "k",
                    [OPTION_TIMEOUT] = "1s",
                    [OPTION_ONCE] = ""},
        .operands = (char *[]){"key"},
        .operand_count = 1};
    for (size_t i = 0; i < COUNT_OF(arguments.options); i++) {
        if (flags & OPTION_BIT(i))
            arguments.options[i] = "";
    }
    char *text;
    size_t size;
    FILE *real = stdout;
    stdout = must(open_memstream(&text, &size));
    isolated_answers = answers;
    int status = command->run(&arguments);
    isolated_answers = (struct slice){0};
    fclose(stdout);
    stdout = real;
    CHECK(status == EXIT_SUCCESS || status == EXIT_FAILURE);
    for (size_t i = 0; i < size; i++)
        CHECK(text[i] == '\n' || !iscntrl((unsigned char)text[i]));
    free(text);
}

static void run_status(struct slice input)
{
    run_command(&command_status, input, 0);
}

static void run_wait(struct slice input)
{
    run_command(&command_wait, input, 0);
}

static void run_explain(struct slice input)
{
    run_command(&command_explain, input, 0);
}

static void run_keys(struct slice input)
{
    run_command(&command_keys, input, 0);
    run_command(&command_keys, input, OPTION_BIT(OPTION_DELETE) | OPTION_BIT(OPTION_YES));
}

static void run_top(struct slice input)
{
    run_command(&command_top, input, 0);
    run_command(&command_top, input, OPTION_BIT(OPTION_JSON));
    run_command(&command_top, input, OPTION_BIT(OPTION_CLIENTS));
}

static void run_proceed(struct slice input)
{
    /* On a terminal, it would ask. */
    CHECK(!isatty(STDIN_FILENO) || freopen("/dev/null", "r", stdin));
    run_command(&command_proceed, input, 0);
}

void fuzz_control(struct slice input)
{
    fuzz_select(input, (const struct fuzz_part[]){{'r', run_request},
                                                  {'s', run_status},
                                                  {'w', run_wait},
                                                  {'e', run_explain},
                                                  {'k', run_keys},
                                                  {'t', run_top},
                                                  {'p', run_proceed},
                                                  {0}});
}
