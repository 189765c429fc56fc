#include "base/log.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/escape.h"

#define LIMIT_PERIOD (10 * SECOND)
#define LIMIT_LINES 10
#define READER_WAIT_MILLISECONDS 500

/* A line of at most PIPE_BUF bytes is written whole, so threads do not interleave. */
#define LINE_SIZE PIPE_BUF
/* Leaves room for the other fields. */
#define MESSAGE_SIZE (LINE_SIZE - 128)

static const char *const level_names[] = {
    [LOG_INFO] = "info",
    [LOG_WARNING] = "warning",
    [LOG_ERROR] = "error",
};

static const char *const format_names[] = {
    [LOG_FORMAT_TEXT] = "text",
    [LOG_FORMAT_JSON] = "json",
};

static _Atomic enum log_format current_format;
static _Thread_local struct log_errors *keeper;

struct entry {
    char time[sizeof "2000-01-01T00:00:00.000Z"];
    const char *level;
    char message[MESSAGE_SIZE];
    unsigned left_out;
};

bool log_format_parse(const char *name, enum log_format *format)
{
    struct slice word = slice_trim(slice_of(name ? name : ""));
    for (enum log_format each = LOG_FORMAT_TEXT; each <= LOG_FORMAT_JSON; each++) {
        if (word.size == strlen(format_names[each]) &&
            strncasecmp(word.data, format_names[each], word.size) == 0) {
            *format = each;
            return true;
        }
    }
    return false;
}

const char *log_format_name(enum log_format format)
{
    return format_names[format];
}

void log_set_format(enum log_format format)
{
    current_format = format;
}

static void set_time(struct entry *entry)
{
    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &calendar);
    size_t size = strftime(entry->time, sizeof entry->time, "%FT%T", &calendar);
    (void)snprintf(entry->time + size, sizeof entry->time - size, ".%03ldZ", now.tv_nsec / 1000000);
}

/* Cuts a long text between characters, early enough that it still fits once JSON has escaped it. */
static void set_message(struct entry *entry, struct slice text)
{
    const size_t most_for_one = sizeof "\\\\xff";
    char *end = entry->message;
    size_t json_escapes = 0;
    while (text.size > 0 &&
           (size_t)(end - entry->message) + json_escapes + most_for_one <= MESSAGE_SIZE) {
        const char *start = end;
        end = escape_next(end, &text, ESCAPE_CONTROLS);
        json_escapes += *start == '"' || *start == '\\';
    }
    *end = '\0';
}

static size_t put_text(char *line, const struct entry *entry)
{
    int size = snprintf(line, LINE_SIZE, "%s %s %s", entry->time, entry->level, entry->message);
    if (entry->left_out > 0)
        size += snprintf(line + size, LINE_SIZE - (size_t)size, " (%u like it left out)",
                         entry->left_out);
    return (size_t)size;
}

/* Not through jansson, since a worker logs, and running out of memory is logged too. The message is
 * UTF-8 with no control characters. */
static size_t put_json(char *line, const struct entry *entry)
{
    char *end = line + snprintf(line, LINE_SIZE, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"",
                                entry->time, entry->level);
    for (const char *next = entry->message; *next; *end++ = *next++) {
        if (*next == '"' || *next == '\\')
            *end++ = '\\';
    }
    *end++ = '"';
    if (entry->left_out > 0)
        end += snprintf(end, LINE_SIZE - (size_t)(end - line), ",\"left_out\":%u", entry->left_out);
    *end++ = '}';
    return (size_t)(end - line);
}

static void keep_line(char *text, size_t room, const char *line)
{
    size_t size = strlen(text);
    (void)snprintf(text + size, room - size, "%s%s", size > 0 ? "\n" : "", line);
}

void log_keep_warnings(struct log_errors *errors)
{
    keeper = errors;
}

__attribute__((format(printf, 3, 0))) static void emit(enum log_level level, unsigned left_out,
                                                       const char *format, va_list arguments)
{
    char line[LINE_SIZE];
    struct entry entry = {.level = level_names[level], .left_out = left_out};
    (void)vsnprintf(line, sizeof line, format, arguments);
    if (keeper && level == LOG_WARNING)
        keep_line(keeper->warnings, sizeof keeper->warnings, line);
    set_time(&entry);
    set_message(&entry, slice_of(line));

    size_t size = (current_format == LOG_FORMAT_JSON ? put_json : put_text)(line, &entry);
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

void log_error(struct log_errors *errors, const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    log_line(LOG_ERROR, "%s", line);
    keep_line(errors->text, sizeof errors->text, line);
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
