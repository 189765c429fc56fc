/* The types of setting that any file might have, each with the C type that it fills. Any thread. */
#pragma once

#include "config/schema/setting.h"

#define KILOBYTE UINT64_C(1024)
#define MEGABYTE (1024 * KILOBYTE)
#define GIGABYTE (1024 * MEGABYTE)
#define TERABYTE (1024 * GIGABYTE)

extern const struct setting_type value_flag;
extern const struct setting_type value_unsigned;
extern const struct setting_type value_or_auto; /* `auto` is 0 */
extern const struct setting_type value_count;
extern const struct setting_type value_weight;
extern const struct setting_type value_size;            /* in bytes */
extern const struct setting_type value_duration;        /* in microseconds */
extern const struct setting_type value_duration_or_off; /* `off` is CONFIG_OFF */
extern const struct setting_type value_mode;            /* a file's permissions; -1 if not set */
extern const struct setting_type value_name;            /* with no control characters */
extern const struct setting_type value_key_part;        /* with no spaces either */
extern const struct setting_type value_path;            /* taken from the reader's directory */
extern const struct setting_type value_path_or_off;     /* `off` is NULL */
extern const struct setting_type value_log_format;

/* For a row of a table: each takes the tag of a struct, and its member. */
#define VALUE_FLAG(...) SETTING_FIELD(value_flag, bool, __VA_ARGS__)
#define VALUE_UNSIGNED(...) SETTING_FIELD(value_unsigned, unsigned, __VA_ARGS__)
#define VALUE_OR_AUTO(...) SETTING_FIELD(value_or_auto, unsigned, __VA_ARGS__)
#define VALUE_COUNT(...) SETTING_FIELD(value_count, size_t, __VA_ARGS__)
#define VALUE_WEIGHT(...) SETTING_FIELD(value_weight, double, __VA_ARGS__)
#define VALUE_SIZE(...) SETTING_FIELD(value_size, size_t, __VA_ARGS__)
#define VALUE_DURATION(...) SETTING_FIELD(value_duration, int64_t, __VA_ARGS__)
#define VALUE_DURATION_OR_OFF(...) SETTING_FIELD(value_duration_or_off, int64_t, __VA_ARGS__)
#define VALUE_MODE(...) SETTING_FIELD(value_mode, int, __VA_ARGS__)
#define VALUE_NAME(...) SETTING_FIELD(value_name, char *, __VA_ARGS__)
#define VALUE_KEY_PART(...) SETTING_FIELD(value_key_part, char *, __VA_ARGS__)
#define VALUE_PATH(...) SETTING_FIELD(value_path, char *, __VA_ARGS__)
#define VALUE_PATH_OR_OFF(...) SETTING_FIELD(value_path_or_off, char *, __VA_ARGS__)
#define VALUE_LOG_FORMAT(...) SETTING_FIELD(value_log_format, enum log_format, __VA_ARGS__)

/* `off`, `none`, `false` or `no`, in any letter case. */
bool value_is_off(const char *text);
/* `on`, `true` or `yes`. */
bool value_is_on(const char *text);
