#include "base/log.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

#define LIMIT_PERIOD (10 * SECOND)
#define LIMIT_LINES 10
#define READER_WAIT_MILLISECONDS 500

/* A line of at most PIPE_BUF bytes is written whole, so threads do not interleave. */
#define LINE_SIZE PIPE_BUF
#define SUFFIX_ROOM 64

static const char *const level_names[] = {
    [LOG_INFO] = "info",
    [LOG_WARNING] = "warning",
    [LOG_ERROR] = "error",
};

static size_t put_prefix(char *line, enum log_level level)
{
    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &calendar);
    size_t size = strftime(line, LINE_SIZE, "%FT%T", &calendar);
    return size + (size_t)snprintf(line + size, LINE_SIZE - size, ".%03ldZ %s ",
                                   now.tv_nsec / 1000000, level_names[level]);
}

__attribute__((format(printf, 3, 0))) static void emit(enum log_level level, unsigned left_out,
                                                       const char *format, va_list arguments)
{
    char message[LINE_SIZE];
    char line[LINE_SIZE];
    (void)vsnprintf(message, sizeof message, format, arguments);

    size_t size = put_prefix(line, level);
    for (const char *at = message; *at && size < LINE_SIZE - SUFFIX_ROOM; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte < ' ' || byte == 0x7f)
            size += (size_t)snprintf(line + size, LINE_SIZE - size, "\\x%02x", byte);
        else
            line[size++] = *at;
    }
    if (left_out > 0)
        size += (size_t)snprintf(line + size, LINE_SIZE - size, " (%u like it left out)", left_out);
    line[size++] = '\n';
    if (write(STDERR_FILENO, line, size) < 0)
        return; /* There is nowhere else to say so. */
}

static bool log_has_room(int wait_milliseconds)
{
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&log, 1, wait_milliseconds) == 1;
}

void log_line(enum log_level level, const char *format, ...)
{
    static _Atomic unsigned left_out;
    if (!log_has_room(left_out == 0 ? READER_WAIT_MILLISECONDS : 0)) {
        left_out++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    emit(level, atomic_exchange(&left_out, 0), format, arguments);
    va_end(arguments);
}

void log_within(struct log_limit *limit, enum log_level level, const char *format, ...)
{
    int64_t now = clock_now();
    if (now >= limit->period_end) {
        limit->period_end = now + LIMIT_PERIOD;
        limit->lines = 0;
    }
    if (limit->lines++ >= LIMIT_LINES || !log_has_room(0)) {
        limit->left_out++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    emit(level, atomic_exchange(&limit->left_out, 0), format, arguments);
    va_end(arguments);
}
