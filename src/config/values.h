/* The types of setting that any file might have, each with the C type that it fills. Any thread. */
#pragma once

#include "config/setting.h"

#define KILOBYTE UINT64_C(1024)
#define MEGABYTE (1024 * KILOBYTE)
#define GIGABYTE (1024 * MEGABYTE)
#define TERABYTE (1024 * GIGABYTE)

extern const struct setting_type value_flag;     /* bool */
extern const struct setting_type value_unsigned; /* unsigned */
extern const struct setting_type value_or_auto;  /* unsigned; `auto` is 0 */
extern const struct setting_type value_count;    /* size_t */
extern const struct setting_type value_size;     /* size_t, in bytes */
extern const struct setting_type value_duration; /* int64_t, in microseconds */
extern const struct setting_type value_mode;     /* int, a file's permissions; -1 if not set */
extern const struct setting_type value_name;     /* char *, with no control characters */
extern const struct setting_type value_key_part; /* char *, with no spaces either */
extern const struct setting_type value_path;     /* char *, taken from the reader's directory */

extern const struct setting_type value_duration_or_off; /* int64_t; `off` is CONFIG_OFF */
extern const struct setting_type value_log_format;      /* enum log_format */

/* `off`, `none`, `false` or `no`, in any letter case. */
bool value_is_off(const char *text);
/* `on`, `true` or `yes`. */
bool value_is_on(const char *text);
