/* The benchmark's load generator. It stores a workload's keys, warms up, measures, and prints one
 * line of JSON. The measured phase starts and ends with nothing in flight, so the proxy's CPU time
 * in it was spent on exactly the keys that are counted. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "connection.h"
#include "tool.h"

#define USAGE                                                                                      \
    "usage: load [-c FACTOR] [-k FACTOR] [-n KEYS] [-o RATE] [-r | -w]\n"                          \
    "            WORKLOAD PORT MILLISECONDS PID [tls]\n"                                           \
    "       load --list\n"                                                                         \
    "Loads 127.0.0.1:PORT, checks every reply, and measures the CPU time of process PID.\n"        \
    "-c multiplies the workload's connections, and -k the keys in each of its gets.\n"             \
    "-n uses only that many keys.\n"                                                               \
    "-o opens the loop: RATE requests a second fall due at random, whatever has been answered,\n"  \
    "   and their latency counts from then.\n"                                                     \
    "-r sends only gets, and -w only sets.\n"

#define FACTOR_MAX 100
#define FILL_DEPTH_MIN 16
#define FILL_IN_FLIGHT 256
#define RATE_MAX 100000000
#define OPEN_DEPTH_MAX 1024
#define WARM_UP_DIVISOR 5
#define EVENTS_PER_TURN 64

struct options {
    struct workload workload;
    bool uses_tls;
    uint16_t port;
    unsigned rate; /* 0 for a closed loop */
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

/* An open loop's arrivals, a Poisson process that is the same on every run. Each is a pipeline of
 * the workload's depth, and the connections take them in turn. */
struct schedule {
    double next; /* when the next one is due, in microseconds like the rest */
    double mean_gap;
    double end;
    unsigned turn;
    unsigned short seed[3];
};

static unsigned fill_depth(const struct workload *workload)
{
    return MAX(FILL_DEPTH_MIN, FILL_IN_FLIGHT / workload->connections);
}

static void load_init(struct load *load, const struct options *options)
{
    const struct workload *workload = &options->workload;
    *load = (struct load){
        .workload = workload,
        .traffic = traffic_new(workload),
        .connections = must_calloc(workload->connections, sizeof(struct connection *)),
        .epoll = epoll_create1(0),
    };
    if (load->epoll < 0)
        err(EXIT_FAILURE, "epoll_create1");
    unsigned depth_max =
        options->rate ? OPEN_DEPTH_MAX : MAX(workload->depth, fill_depth(workload));
    for (unsigned i = 0; i < workload->connections; i++) {
        struct connection *connection =
            connection_new(options->port, depth_max, request_size_max(workload));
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

/* The connection for the next arrival. NULL if there is none, or its connection is full. */
static struct connection *next_sender(const struct load *load, const struct schedule *schedule)
{
    const struct workload *workload = load->workload;
    struct connection *connection = load->connections[schedule->turn % workload->connections];
    bool has_room = connection_in_flight(connection) + workload->depth <= OPEN_DEPTH_MAX;
    return has_room && schedule->next < schedule->end ? connection : NULL;
}

/* Returns how many requests it sent. An arrival whose connection is full holds up the later ones,
 * which shows in their latency. */
static size_t send_due(struct load *load, struct schedule *schedule, struct totals *totals)
{
    const struct workload *workload = load->workload;
    int64_t now = clock_now();
    unsigned first = schedule->turn;
    struct connection *connection = NULL;
    while (schedule->next <= (double)now && (connection = next_sender(load, schedule))) {
        struct request request;
        for (unsigned i = 0; i < workload->depth && traffic_next_mixed(load->traffic, &request);
             i++)
            connection_queue(connection, &request, (int64_t)schedule->next);
        latencies_add(&totals->lateness, (uint32_t)(now - (int64_t)schedule->next));
        schedule->next -= schedule->mean_gap * log(1 - erand48(schedule->seed));
        schedule->turn++;
    }
    unsigned arrivals = schedule->turn - first;
    for (unsigned i = 0; i < MIN(arrivals, workload->connections); i++)
        connection_try_flush(load->connections[(first + i) % workload->connections]);
    return (size_t)arrivals * workload->depth;
}

/* Also ends when the next arrival is due, if it could then be sent. */
static int wait_on_schedule(const struct load *load, const struct schedule *schedule,
                            struct epoll_event events[EVENTS_PER_TURN])
{
    if (!next_sender(load, schedule))
        return wait_for_replies(load, events);
    int64_t left = (int64_t)fmax(0, ceil(schedule->next) - (double)clock_now());
    const struct timespec timeout = {left / SECOND, left % SECOND * 1000};
    int count = epoll_pwait2(load->epoll, events, EVENTS_PER_TURN, &timeout, NULL);
    if (count < 0)
        err(EXIT_FAILURE, "epoll_pwait2");
    return count;
}

static struct totals run_open(struct load *load, unsigned rate, int64_t duration)
{
    struct totals totals = {0};
    int64_t start = clock_now();
    struct schedule schedule = {
        .next = (double)start,
        .mean_gap = (double)SECOND * load->workload->depth / rate,
        .end = (double)(start + duration),
        .seed = {0x330e, 0xabcd, 0x1234},
    };
    size_t sent = send_due(load, &schedule, &totals);
    while (totals.latencies.count < sent || schedule.next < schedule.end) {
        struct epoll_event events[EVENTS_PER_TURN];
        int count = wait_on_schedule(load, &schedule, events);
        for (int i = 0; i < count; i++) {
            connection_receive(events[i].data.ptr, &totals);
            connection_try_flush(events[i].data.ptr);
        }
        sent += send_due(load, &schedule, &totals);
    }
    return totals;
}

static void totals_fini(struct totals *totals)
{
    latencies_fini(&totals->latencies);
    latencies_fini(&totals->lateness);
}

static void fill(struct load *load)
{
    const struct phase phase = {traffic_next_fill, fill_depth(load->workload), INT64_MAX};
    struct totals totals = run_phase(load, &phase, clock_now());
    totals_fini(&totals);
}

static struct totals run_mixed(struct load *load, unsigned rate, int64_t duration)
{
    if (rate != 0)
        return run_open(load, rate, duration);
    int64_t start = clock_now();
    const struct phase phase = {traffic_next_mixed, load->workload->depth, start + duration};
    return run_phase(load, &phase, start);
}

/* Returns how many keys that took. */
static uint64_t warm_up(struct load *load, const struct options *options)
{
    struct totals totals = run_mixed(load, options->rate, options->duration / WARM_UP_DIVISOR);
    totals_fini(&totals);
    return totals.keys;
}

static double read_seconds(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0)
        err(EXIT_FAILURE, "cannot read the CPU clock");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void measure(struct load *load, const struct options *options, uint64_t warm_up_keys)
{
    double cpu_start = read_seconds(options->cpu_clock);
    double start = read_seconds(CLOCK_MONOTONIC);
    struct totals totals = run_mixed(load, options->rate, options->duration);
    double seconds = read_seconds(CLOCK_MONOTONIC) - start;
    double cpu_seconds = read_seconds(options->cpu_clock) - cpu_start;

    printf("{\"requests\": %zu, \"keys\": %" PRIu64 ", \"seconds\": %.6f, \"cpu_seconds\": %.9f, "
           "\"p50_microseconds\": %" PRIu32 ", \"p99_microseconds\": %" PRIu32 ", "
           "\"late_p99_microseconds\": %" PRIu32 ", \"warm_up_keys\": %" PRIu64 "}\n",
           totals.latencies.count, totals.keys, seconds, cpu_seconds,
           latencies_percentile(&totals.latencies, 50), latencies_percentile(&totals.latencies, 99),
           options->rate ? latencies_percentile(&totals.lateness, 99) : 0, warm_up_keys);
    totals_fini(&totals);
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
    unsigned key_count = UINT_MAX;
    unsigned rate = 0;
    for (int option = 0; (option = getopt(argc, argv, "c:k:n:o:rw")) != -1;) {
        if (option == 'c')
            connections_factor = (unsigned)tool_number("FACTOR", optarg, FACTOR_MAX);
        else if (option == 'k')
            keys_factor = (unsigned)tool_number("FACTOR", optarg, FACTOR_MAX);
        else if (option == 'n')
            key_count = (unsigned)tool_number("KEYS", optarg, UINT_MAX);
        else if (option == 'o')
            rate = (unsigned)tool_number("RATE", optarg, RATE_MAX);
        else if (option == 'r' || option == 'w')
            requests_per_set = option == 'r' ? UINT_MAX : 1;
        else
            refuse_usage();
    }
    char **words = argv + optind;
    bool uses_tls = argc - optind == 5 && strcmp(words[4], "tls") == 0;
    if (argc - optind != 4 && !uses_tls)
        refuse_usage();
    if (uses_tls && rate != 0)
        errx(EXIT_USAGE, "an open loop cannot use TLS");
    const struct workload *workload = workload_find(words[0]);
    if (!workload)
        errx(EXIT_USAGE, "no workload '%s'; see load --list", words[0]);

    struct options options = {
        .workload = *workload,
        .uses_tls = uses_tls,
        .port = (uint16_t)tool_number("PORT", words[1], UINT16_MAX),
        .rate = rate,
        .duration = (int64_t)tool_number("MILLISECONDS", words[2], INT32_MAX) * MILLISECOND,
    };
    options.workload.connections *= connections_factor;
    options.workload.keys_per_get *= keys_factor;
    options.workload.key_count = MIN(workload->key_count, key_count);
    if (options.workload.keys_per_get > options.workload.key_count)
        errx(EXIT_USAGE, "a get would need more than the %u keys", options.workload.key_count);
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
    /* By default, the kernel lets a timer be 50 microseconds late. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    struct load load;
    load_init(&load, &options);
    for (unsigned i = 0; options.uses_tls && i < options.workload.connections; i++)
        connection_start_tls(load.connections[i]);
    fill(&load);
    uint64_t warm_up_keys = warm_up(&load, &options);
    measure(&load, &options, warm_up_keys);
    load_fini(&load);
    return EXIT_SUCCESS;
}
