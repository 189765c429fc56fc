/* `mcring wait`: returns once the running proxy has nothing left to finish. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "cli/command.h"
#include "cli/status/fetch.h"
#include "report/json.h"

#define PERIOD (100 * MILLISECOND)
/* Time for healthy servers to answer their probes. Nothing is printed until then. */
#define PERIOD_FIRST (30 * MILLISECOND)
/* A large status takes the control thread a while, and it has other work. */
#define PAUSE_PER_ANSWER_TIME 4
/* Between two lines that differ only in their figures. */
#define FIGURES_PERIOD (5 * SECOND)
#define PATIENCE_LEAST SECOND
#define TIMEOUT_MAX (SECOND * 86400 * 365)
#define NO_DEADLINE INT64_MAX

struct progress {
    json_t *shown; /* by the subject of each sentence, the sentence as last printed; or NULL */
    int64_t figures_at;
};

static bool read_deadline(const char *text, int64_t *deadline)
{
    static const struct {
        const char *name;
        int64_t length;
    } units[] = {
        {"", SECOND},       {"ms", MILLISECOND},  {"s", SECOND},
        {"m", 60 * SECOND}, {"h", 3600 * SECOND}, {"d", 86400 * SECOND},
    };
    *deadline = NO_DEADLINE;
    if (!text)
        return true;
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double duration = number * (double)units[i].length;
        if (strcmp(unit, units[i].name) == 0 && duration >= 1 && duration <= TIMEOUT_MAX) {
            *deadline = clock_now() + (int64_t)duration;
            return true;
        }
    }
    command_complain("--timeout takes a duration above 0, as in 500ms, 90s, 10m or 1h, not '%s'",
                     text);
    return false;
}

/* The sentence without the figures at its end; see admin/findings.h. The caller frees it. */
static char *subject_of(const char *sentence)
{
    const char *figures = strrchr(sentence, '(');
    bool has_figures = figures && sentence[strlen(sentence) - 1] == ')';
    return must(has_figures ? strndup(sentence, (size_t)(figures - sentence)) : strdup(sentence));
}

static void show_progress(struct progress *progress, const json_t *unfinished)
{
    bool are_figures_due = clock_now() - progress->figures_at >= FIGURES_PERIOD;
    if (are_figures_due)
        progress->figures_at = clock_now();
    json_t *shown = must(json_object());
    for (size_t i = 0; i < json_array_size(unfinished); i++) {
        json_t *sentence = json_array_get(unfinished, i);
        char *subject = subject_of(json_string_value(sentence));
        json_t *before = json_object_get(progress->shown, subject);
        bool is_news = !before || (are_figures_due && !json_equal(before, sentence));
        if (is_news)
            command_print("waiting: %s", json_string_value(sentence));
        json_object_set(shown, subject, is_news ? sentence : before);
        free(subject);
    }
    json_decref(progress->shown);
    progress->shown = shown;
    fflush(stdout);
}

static void pause_for(int64_t duration)
{
    nanosleep(&(struct timespec){duration / SECOND, duration % SECOND * 1000}, NULL);
}

static const char *upgrade_problem_of(const json_t *document)
{
    return json_string_value(json_object_get(document, "upgrade_problem"));
}

/* Returns the status with which the waiting ended, or NULL as status_fetch does. */
static json_t *follow(struct control_link *link, int64_t deadline, bool shows_progress)
{
    struct progress progress = {0};
    json_t *document;
    for (int64_t period = PERIOD_FIRST;; period = PERIOD) {
        int64_t sent_at = clock_now();
        int64_t patience = MAX(MIN(deadline - sent_at, CONTROL_LINK_PATIENCE), PATIENCE_LEAST);
        document = status_fetch(link, CONTROL_SOCKET_WAIT, patience);
        const json_t *unfinished = json_object_get(document, "unfinished");
        int64_t now = clock_now();
        if (!document || json_array_size(unfinished) == 0 || status_fetch_found_rejection(link) ||
            upgrade_problem_of(document) || now >= deadline)
            break;
        if (shows_progress && period != PERIOD_FIRST)
            show_progress(&progress, unfinished);
        json_decref(document);
        int64_t rest = MIN(PAUSE_PER_ANSWER_TIME * (now - sent_at), SECOND);
        pause_for(MIN(MAX(period, rest), deadline - now));
    }
    json_decref(progress.shown);
    return document;
}

static void complain_of_each(const json_t *lines)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));
        command_complain("  %s", line ? line : "");
    }
}

static int conclude(json_t *document, bool is_rejected, const char *const *options)
{
    const json_t *unfinished = json_object_get(document, "unfinished");
    if (options[OPTION_JSON])
        json_write_document(stdout, json_incref(document));
    if (upgrade_problem_of(document)) {
        command_complain("the last upgrade failed, and the old program goes on serving; send "
                         "SIGUSR2 again, or SIGHUP to stay with it: %s",
                         upgrade_problem_of(document));
        return EXIT_FAILURE;
    }
    if (is_rejected) {
        command_complain("the reload failed; the previous configuration goes on serving:");
        complain_of_each(json_object_get(json_object_get(document, "last_reload"), "messages"));
        return EXIT_FAILURE;
    }
    if (json_array_size(unfinished) > 0) {
        command_complain("still unfinished after --timeout %s:", options[OPTION_TIMEOUT]);
        complain_of_each(unfinished);
        return EXIT_FAILURE;
    }
    if (!options[OPTION_JSON])
        command_print("done: the file is applied, every server is up, and no keys are left to move "
                      "or delete");
    if (json_array_size(json_object_get(document, "problems")) > 0) {
        command_complain("warning: the proxy still has problems:");
        complain_of_each(json_object_get(document, "problems"));
    }
    return EXIT_SUCCESS;
}

static int wait_for_proxy(const struct arguments *arguments)
{
    const char *const *options = arguments->options;
    int64_t deadline;
    if (!read_deadline(options[OPTION_TIMEOUT], &deadline))
        return EXIT_USAGE;
    struct control_link link;
    int result = control_link_reach(&link, "wait", arguments);
    if (result != EXIT_SUCCESS)
        return result;

    json_t *document = follow(&link, deadline, !options[OPTION_JSON]);
    result =
        document ? conclude(document, status_fetch_found_rejection(&link), options) : EXIT_FAILURE;
    json_decref(document);
    control_link_close(&link);
    return result;
}

const struct command command_wait = {
    .name = "wait",
    .summary = "wait until the running proxy has finished with every change",
    .usage = "Usage: mcring wait -c FILE [--timeout D] [--json]\n"
             "\n"
             "Has the running proxy probe its servers afresh, through the file's `control`\n"
             "socket. Then shows progress until the file is applied, every server is up, and no\n"
             "handover, refill, stale key or purge is left, so that the next server may be\n"
             "touched. Exits 1 at the timeout, or if the file fails to load. MCRING_CONFIG can\n"
             "stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_JSON) | OPTION_BIT(OPTION_TIMEOUT),
    .run = wait_for_proxy,
};
