/* `mcring top`: the busiest keys and prefixes of a running proxy. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/clock.h"
#include "cli/command.h"
#include "cli/control_link.h"
#include "cli/top/fetch.h"
#include "cli/top/print.h"

#define SECONDS_USUAL 2
#define SECONDS_MIN 0.1
#define LIMIT_USUAL 10
#define LIMIT_MAX 10000
#define DEPTH_MAX 16
#define NAME_WIDTH_MIN 20
#define CLEAR_SCREEN "\033[H\033[J"

struct display {
    double seconds;
    uint64_t limit; /* 0: as many as suit */
    uint64_t depth;
    bool names_clients;
    bool is_json;
    bool refreshes;
};

/* These leave the value alone if `text` is NULL. They say what is wrong, and return false. */

static bool read_seconds(const char *text, double *seconds)
{
    if (!text)
        return true;
    char *end;
    *seconds = strtod(text, &end);
    if ((!*end || strcmp(end, "s") == 0) && *seconds >= SECONDS_MIN &&
        *seconds <= CONTROL_SOCKET_SECONDS_MAX)
        return true;
    command_complain("--seconds takes a number from %g to %d, not '%s'", SECONDS_MIN,
                     CONTROL_SOCKET_SECONDS_MAX, text);
    return false;
}

static bool read_count(const char *option, const char *text, unsigned max, uint64_t *count)
{
    if (!text || (slice_to_number(slice_of(text), max, count) && *count > 0))
        return true;
    command_complain("%s takes a whole number from 1 to %u, not '%s'", option, max, text);
    return false;
}

static void fit_to_terminal(struct top_report *report, bool keeps_limit)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0)
        return;
    int tables = TOP_TABLES + (int)top_counts_rank(&report->keys, TOP_BY_HELD, 1);
    int rows = (size.ws_row - TOP_OTHER_LINES(tables)) / tables;
    int width = size.ws_col - TOP_OTHER_COLUMNS;
    if (!keeps_limit)
        report->limit = (size_t)(rows > 1 ? rows : 1);
    report->name_width = (size_t)(width > NAME_WIDTH_MIN ? width : NAME_WIDTH_MIN);
}

static bool report_once(const struct socket_address *control, const struct display *display)
{
    size_t count;
    struct picks *workers =
        top_fetch(control, (int64_t)(display->seconds * SECOND), display->names_clients, &count);
    if (!workers)
        return false;
    struct top_report report = {.seconds = display->seconds,
                                .names_clients = display->names_clients,
                                .total = top_counts_total(workers, count),
                                .limit = display->limit > 0 ? display->limit : LIMIT_USUAL,
                                .name_width = SIZE_MAX};
    top_counts_init(&report.keys, workers, count, 0);
    top_counts_init(&report.prefixes, workers, count, (unsigned)display->depth);
    if (display->refreshes) {
        fit_to_terminal(&report, display->limit > 0);
        fputs(CLEAR_SCREEN, stdout);
    }
    if (display->is_json)
        top_print_json(&report);
    else
        top_print_tables(&report);
    top_counts_fini(&report.keys);
    top_counts_fini(&report.prefixes);
    free(workers);
    return fflush(stdout) == 0;
}

static int top(const struct arguments *arguments)
{
    const char *const *options = arguments->options;
    struct display display = {.seconds = SECONDS_USUAL,
                              .depth = 1,
                              .names_clients = options[OPTION_CLIENTS],
                              .is_json = options[OPTION_JSON]};
    display.refreshes = isatty(STDOUT_FILENO) && !options[OPTION_ONCE] && !display.is_json;
    if (display.names_clients && options[OPTION_DEPTH]) {
        command_complain("--depth is for the prefixes of keys; leave it out with --clients");
        return EXIT_USAGE;
    }
    if (!read_seconds(options[OPTION_SECONDS], &display.seconds) ||
        !read_count("--limit", options[OPTION_LIMIT], LIMIT_MAX, &display.limit) ||
        !read_count("--depth", options[OPTION_DEPTH], DEPTH_MAX, &display.depth))
        return EXIT_USAGE;

    struct socket_address control;
    int status = control_link_find(&control, "top", arguments);
    if (status != EXIT_SUCCESS)
        return status;

    if (display.refreshes)
        command_print("Sampling for %g s at a time; Ctrl-C ends it.", display.seconds);
    while (report_once(&control, &display)) {
        if (!display.refreshes)
            return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}

const struct command command_top = {
    .name = "top",
    .summary = "show the busiest keys and prefixes of the running proxy",
    .usage = "Usage: mcring top -c FILE [--once] [--json] [--seconds N] [--limit N] [--depth N]\n"
             "       mcring top -c FILE --clients [--once] [--json] [--seconds N] [--limit N]\n"
             "\n"
             "Samples the running proxy's requests through the file's `control` socket, and\n"
             "shows the busiest keys and prefixes by requests and by bytes, as estimates per\n"
             "second. On a terminal it refreshes until Ctrl-C; otherwise it prints one report.\n"
             "With --clients, it shows the busiest clients. MCRING_CONFIG can stand for -c.\n",
    .options = OPTION_BIT(OPTION_CONFIG) | OPTION_BIT(OPTION_JSON) | OPTION_BIT(OPTION_ONCE) |
               OPTION_BIT(OPTION_SECONDS) | OPTION_BIT(OPTION_LIMIT) | OPTION_BIT(OPTION_DEPTH) |
               OPTION_BIT(OPTION_CLIENTS),
    .run = top,
};
