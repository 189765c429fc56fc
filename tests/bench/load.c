/* The benchmark's load generator. It stores a workload's keys, warms up, measures, and prints one
 * line of JSON. The measured phase starts and ends with nothing in flight, so the proxy's CPU time
 * in it was spent on exactly the keys that are counted. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "connection.h"
#include "tool.h"

#define USAGE                                                                                      \
    "usage: load [-c FACTOR] [-k FACTOR] [-r | -w] WORKLOAD PORT MILLISECONDS PID [tls]\n"         \
    "       load --list\n"                                                                         \
    "Loads 127.0.0.1:PORT, checks every reply, and measures the CPU time of process PID.\n"        \
    "-c multiplies the workload's connections, and -k the keys in each of its gets.\n"             \
    "-r sends only gets, and -w only sets.\n"

#define FACTOR_MAX 100
#define FILL_DEPTH_MIN 16
#define FILL_IN_FLIGHT 256
#define WARM_UP_DIVISOR 5
#define EVENTS_PER_TURN 64

struct options {
    struct workload workload;
    bool uses_tls;
    uint16_t port;
    int64_t duration;
    clockid_t cpu_clock;
};

struct load {
    const struct workload *workload;
    struct traffic *traffic;
    struct connection **connections;
    int epoll;
};

/* Requests go out until `next` has no more or `end` comes. Then their replies are awaited. */
struct phase {
    bool (*next)(struct traffic *traffic, struct request *request);
    unsigned depth;
    int64_t end;
};

static unsigned fill_depth(const struct workload *workload)
{
    return MAX(FILL_DEPTH_MIN, FILL_IN_FLIGHT / workload->connections);
}

static void load_init(struct load *load, const struct workload *workload, uint16_t port)
{
    *load = (struct load){
        .workload = workload,
        .traffic = traffic_new(workload),
        .connections = must_calloc(workload->connections, sizeof(struct connection *)),
        .epoll = epoll_create1(0),
    };
    if (load->epoll < 0)
        err(EXIT_FAILURE, "epoll_create1");
    unsigned depth_max = MAX(workload->depth, fill_depth(workload));
    for (unsigned i = 0; i < workload->connections; i++) {
        struct connection *connection = connection_new(port, depth_max, request_size_max(workload));
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
        if (epoll_ctl(load->epoll, EPOLL_CTL_ADD, connection_socket(connection), &event) < 0)
            err(EXIT_FAILURE, "epoll_ctl");
        load->connections[i] = connection;
    }
}

static void load_fini(struct load *load)
{
    for (unsigned i = 0; i < load->workload->connections; i++)
        connection_free(load->connections[i]);
    free(load->connections);
    traffic_free(load->traffic);
    close(load->epoll);
}

/* Brings a connection up to the phase's depth. Returns how many requests that took. */
static size_t top_up(struct load *load, const struct phase *phase, struct connection *connection,
                     int64_t now)
{
    size_t count = 0;
    struct request request;
    while (now < phase->end && connection_in_flight(connection) < phase->depth &&
           phase->next(load->traffic, &request)) {
        connection_queue(connection, &request, now);
        count++;
    }
    connection_flush(connection);
    return count;
}

static int wait_for_replies(const struct load *load, struct epoll_event events[EVENTS_PER_TURN])
{
    int count = epoll_wait(load->epoll, events, EVENTS_PER_TURN, PATIENCE_SECONDS * 1000);
    if (count < 0)
        err(EXIT_FAILURE, "epoll_wait");
    if (count == 0)
        errx(EXIT_FAILURE, "no reply for %d seconds", PATIENCE_SECONDS);
    return count;
}

/* The caller takes the latencies. */
static struct totals run_phase(struct load *load, const struct phase *phase, int64_t start)
{
    struct totals totals = {0};
    size_t sent = 0;
    for (unsigned i = 0; i < load->workload->connections; i++)
        sent += top_up(load, phase, load->connections[i], start);
    while (totals.latencies.count < sent) {
        struct epoll_event events[EVENTS_PER_TURN];
        int count = wait_for_replies(load, events);
        for (int i = 0; i < count; i++) {
            connection_receive(events[i].data.ptr, &totals);
            sent += top_up(load, phase, events[i].data.ptr, clock_now());
        }
    }
    return totals;
}

static void fill(struct load *load)
{
    const struct phase phase = {traffic_next_fill, fill_depth(load->workload), INT64_MAX};
    struct totals totals = run_phase(load, &phase, clock_now());
    latencies_fini(&totals.latencies);
}

static struct totals run_mixed(struct load *load, int64_t duration)
{
    int64_t start = clock_now();
    const struct phase phase = {traffic_next_mixed, load->workload->depth, start + duration};
    return run_phase(load, &phase, start);
}

static void warm_up(struct load *load, int64_t duration)
{
    struct totals totals = run_mixed(load, duration);
    latencies_fini(&totals.latencies);
}

static double read_seconds(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0)
        err(EXIT_FAILURE, "cannot read the CPU clock");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void measure(struct load *load, const struct options *options)
{
    double cpu_start = read_seconds(options->cpu_clock);
    double start = read_seconds(CLOCK_MONOTONIC);
    struct totals totals = run_mixed(load, options->duration);
    double seconds = read_seconds(CLOCK_MONOTONIC) - start;
    double cpu_seconds = read_seconds(options->cpu_clock) - cpu_start;

    printf("{\"requests\": %zu, \"keys\": %" PRIu64 ", \"seconds\": %.6f, \"cpu_seconds\": %.9f, "
           "\"p50_microseconds\": %" PRIu32 ", \"p99_microseconds\": %" PRIu32 "}\n",
           totals.latencies.count, totals.keys, seconds, cpu_seconds,
           latencies_percentile(&totals.latencies, 50),
           latencies_percentile(&totals.latencies, 99));
    latencies_fini(&totals.latencies);
}

static _Noreturn void refuse_usage(void)
{
    fputs(USAGE, stderr);
    exit(EXIT_USAGE);
}

static struct options parse_options(int argc, char **argv)
{
    unsigned connections_factor = 1;
    unsigned keys_factor = 1;
    unsigned requests_per_set = 0;
    for (int option = 0; (option = getopt(argc, argv, "c:k:rw")) != -1;) {
        if (option == '?')
            refuse_usage();
        if (option == 'r' || option == 'w') {
            requests_per_set = option == 'r' ? UINT_MAX : 1;
            continue;
        }
        unsigned *factor = option == 'c' ? &connections_factor : &keys_factor;
        *factor = (unsigned)tool_number("FACTOR", optarg, FACTOR_MAX);
    }
    char **words = argv + optind;
    bool uses_tls = argc - optind == 5 && strcmp(words[4], "tls") == 0;
    if (argc - optind != 4 && !uses_tls)
        refuse_usage();
    const struct workload *workload = workload_find(words[0]);
    if (!workload)
        errx(EXIT_USAGE, "no workload '%s'; see load --list", words[0]);

    struct options options = {
        .workload = *workload,
        .uses_tls = uses_tls,
        .port = (uint16_t)tool_number("PORT", words[1], UINT16_MAX),
        .duration = (int64_t)tool_number("MILLISECONDS", words[2], INT32_MAX) * MILLISECOND,
    };
    options.workload.connections *= connections_factor;
    options.workload.keys_per_get *= keys_factor;
    if (requests_per_set != 0)
        options.workload.requests_per_set = requests_per_set;
    /* This clock adds up user and system time, over all the threads of the process. */
    pid_t pid = (pid_t)tool_number("PID", words[3], INT32_MAX);
    errno = clock_getcpuclockid(pid, &options.cpu_clock);
    if (errno != 0)
        err(EXIT_USAGE, "PID %d", pid);
    return options;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (size_t i = 0; i < workload_count; i++)
            puts(workloads[i].name);
        return EXIT_SUCCESS;
    }
    struct options options = parse_options(argc, argv);
    struct load load;
    load_init(&load, &options.workload, options.port);
    for (unsigned i = 0; options.uses_tls && i < options.workload.connections; i++)
        connection_start_tls(load.connections[i]);
    fill(&load);
    warm_up(&load, options.duration / WARM_UP_DIVISOR);
    measure(&load, &options);
    load_fini(&load);
    return EXIT_SUCCESS;
}
