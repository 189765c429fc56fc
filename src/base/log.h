/* One-line messages on standard error. Control bytes are escaped, so text from a user or a peer
 * cannot start a line of its own, and so are bytes that are not UTF-8. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum log_level {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

/* In any letter case. Returns false, and leaves `format` alone, for NULL or an unknown name. */
bool log_format_parse(const char *name, enum log_format *format);
const char *log_format_name(enum log_format format);
/* For the whole process, as standard error is. It starts as text. */
void log_set_format(enum log_format format);

/* For what the operator caused: start, reload, stop. If the log's reader has stopped, it waits
 * half a second once, and then counts what it leaves out. */
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The first errors of one job, a line each. Starts zeroed. */
struct log_errors {
    char text[8192];
    char warnings[4096];
};

/* Until a call with NULL, the warnings that this thread logs are kept in `errors` too. */
void log_keep_warnings(struct log_errors *errors);

/* Logs an error as log_line does, and keeps it in `errors`. */
void log_error(struct log_errors *errors, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* For what peers can cause. Each call site gets a few lines in a period and then counts what it
 * leaves out. It never waits for a slow reader of the log. */
#define LOG_LIMITED(level, ...)                                                                    \
    do {                                                                                           \
        static struct log_limit limit_;                                                            \
        log_within(&limit_, level, __VA_ARGS__);                                                   \
    } while (0)

struct log_limit {
    _Atomic int64_t period_end;
    _Atomic unsigned lines;
    _Atomic unsigned left_out;
};

void log_within(struct log_limit *limit, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
