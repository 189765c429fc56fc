#include "config/schema/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/config.h"

#define DIGITS "0123456789"

/* Flags */

static void read_flag(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(node->text, words[i]) == 0) {
            *(bool *)value = i % 2;
            return;
        }
    }
    report_error(reader->report, node->position, "'%s' cannot be " QUOTED "; write true or false",
                 setting->key, node->text);
}

static char *describe_flag(const void *value)
{
    return must(strdup(*(const bool *)value ? "true" : "false"));
}

const struct setting_type value_flag = {.read = read_flag, .describe = describe_flag};

static void read_log_format(struct reader *reader, const struct setting *setting, struct node *node,
                            void *value)
{
    if (!log_format_parse(node->text, value))
        report_error(reader->report, node->position,
                     "'%s' cannot be " QUOTED "; write text or json", setting->key, node->text);
}

static char *describe_log_format(const void *value)
{
    return must(strdup(log_format_name(*(const enum log_format *)value)));
}

const struct setting_type value_log_format = {.read = read_log_format,
                                              .describe = describe_log_format};

/* Whole numbers */

/* 0 after an error. */
static uint64_t read_number(struct reader *reader, const struct setting *setting,
                            const struct node *node, const char *alternative)
{
    uint64_t number;
    if (slice_to_number(slice_of(node->text), setting->max, &number) && number >= setting->min)
        return number;
    report_error(reader->report, node->position,
                 "'%s' cannot be " QUOTED "; write %sa whole number from %" PRIu64 " to %" PRIu64
                 ", in digits only",
                 setting->key, node->text, alternative, setting->min, setting->max);
    return 0;
}

static void read_unsigned(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    *(unsigned *)value = (unsigned)read_number(reader, setting, node, "");
}

static void read_or_auto(struct reader *reader, const struct setting *setting, struct node *node,
                         void *value)
{
    bool is_auto = strcasecmp(node->text, "auto") == 0;
    *(unsigned *)value = is_auto ? 0 : (unsigned)read_number(reader, setting, node, "auto or ");
}

static void read_count(struct reader *reader, const struct setting *setting, struct node *node,
                       void *value)
{
    *(size_t *)value = read_number(reader, setting, node, "");
}

static char *describe_unsigned(const void *value)
{
    return must_format("%u", *(const unsigned *)value);
}

static char *describe_or_auto(const void *value)
{
    return *(const unsigned *)value == 0 ? must(strdup("auto")) : describe_unsigned(value);
}

static char *describe_count(const void *value)
{
    return must_format("%zu", *(const size_t *)value);
}

const struct setting_type value_unsigned = {.read = read_unsigned, .describe = describe_unsigned};
const struct setting_type value_or_auto = {.read = read_or_auto, .describe = describe_or_auto};
const struct setting_type value_count = {.read = read_count, .describe = describe_count};

/* Weights */

static void read_weight(struct reader *reader, const struct setting *setting, struct node *node,
                        void *value)
{
    char *end;
    double weight = strtod(node->text, &end);
    bool is_decimal = *end == '\0' && node->text[strspn(node->text, DIGITS ".eE-")] == '\0';
    if (is_decimal && weight >= PLACEMENT_WEIGHT_MIN && weight <= PLACEMENT_WEIGHT_MAX)
        *(double *)value = weight;
    else
        report_error(reader->report, node->position,
                     "'%s' cannot be " QUOTED "; write a whole number from 1 to %d or, under the "
                     "scheme ring, a fraction such as 0.05, down to %f",
                     setting->key, node->text, PLACEMENT_WEIGHT_MAX, PLACEMENT_WEIGHT_MIN);
}

static char *describe_weight(const void *value)
{
    return must_format(PLACEMENT_WEIGHT_FORMAT, *(const double *)value);
}

const struct setting_type value_weight = {.read = read_weight, .describe = describe_weight};

/* Numbers with a unit */

struct measure {
    const char *noun;
    const char *usual_units;
    struct unit {
        uint64_t factor;
        const char *names[6]; /* the first is the one that we write */
    } units[7];               /* the largest first, down to a factor of 1 */
};

static const struct measure sizes = {
    "size",
    "B, KB, MB or GB",
    {
        {TERABYTE, {"TB", "T", "TiB", "Ti"}},
        {GIGABYTE, {"GB", "G", "GiB", "Gi"}},
        {MEGABYTE, {"MB", "M", "MiB", "Mi"}},
        {KILOBYTE, {"KB", "K", "KiB", "Ki"}},
        {1, {"B", "byte", "bytes"}},
    },
};

static const struct measure durations = {
    "duration",
    "ms, s, m or h",
    {
        {86400 * SECOND, {"d", "day", "days"}},
        {3600 * SECOND, {"h", "hour", "hours"}},
        {60 * SECOND, {"m", "min", "minute", "minutes"}},
        {SECOND, {"s", "sec", "second", "seconds"}},
        {MILLISECOND, {"ms", "msec", "millisecond", "milliseconds"}},
        {1, {"us"}},
    },
};

/* 0 if there is no such unit. */
static uint64_t find_factor(const struct measure *measure, const char *name)
{
    for (const struct unit *unit = measure->units; unit->factor != 0; unit++) {
        for (const char *const *each = unit->names; *each; each++) {
            if (strcasecmp(*each, name) == 0)
                return unit->factor;
        }
    }
    return 0;
}

static char *describe_amount(const struct measure *measure, uint64_t amount)
{
    const struct unit *unit = measure->units;
    while (unit->factor > 1 && (amount < unit->factor || amount % unit->factor != 0))
        unit++;
    return must_format("%" PRIu64 "%s", amount / unit->factor, unit->names[0]);
}

static void refuse_range(struct reader *reader, const struct setting *setting,
                         const struct node *node, const struct measure *measure)
{
    char *min = describe_amount(measure, setting->min);
    char *max = describe_amount(measure, setting->max);
    report_error(reader->report, node->position,
                 "'%s' cannot be " QUOTED "; write a %s from %s to %s", setting->key, node->text,
                 measure->noun, min, max);
    free(min);
    free(max);
}

/* 0 after an error. */
static uint64_t read_amount(struct reader *reader, const struct setting *setting,
                            const struct node *node, const struct measure *measure)
{
    const char *end = node->text + strspn(node->text, DIGITS);
    if (*end == '.' && isdigit((unsigned char)end[1]))
        end += 1 + strspn(end + 1, DIGITS);
    uint64_t factor = end > node->text ? find_factor(measure, end + strspn(end, " \t")) : 0;
    if (*end == '\0') {
        report_error(reader->report, node->position,
                     "the bare number " QUOTED " is ambiguous for '%s'; add a unit (%s), as in %s",
                     node->text, setting->key, measure->usual_units, setting_example(setting));
        return 0;
    }
    if (factor == 0) {
        report_error(reader->report, node->position,
                     QUOTED " is not a %s; write one number and its unit (%s), as in %s",
                     node->text, measure->noun, measure->usual_units, setting_example(setting));
        return 0;
    }
    double amount = round(strtod(node->text, NULL) * (double)factor);
    if (amount < (double)setting->min || amount > (double)setting->max) {
        refuse_range(reader, setting, node, measure);
        return 0;
    }
    return (uint64_t)amount;
}

static void read_size(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    uint64_t size = read_amount(reader, setting, node, &sizes);
    *(size_t *)value = size < SIZE_MAX ? (size_t)size : SIZE_MAX;
}

static void read_duration(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    *(int64_t *)value = (int64_t)read_amount(reader, setting, node, &durations);
}

static char *describe_size(const void *value)
{
    return describe_amount(&sizes, *(const size_t *)value);
}

static char *describe_duration(const void *value)
{
    int64_t duration = *(const int64_t *)value;
    return duration == 0 ? must(strdup("0s")) : describe_amount(&durations, (uint64_t)duration);
}

bool value_is_off(const char *text)
{
    static const char *const words[] = {"off", "none", "false", "no"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0)
            return true;
    }
    return false;
}

bool value_is_on(const char *text)
{
    return strcasecmp(text, "on") == 0 || strcasecmp(text, "true") == 0 ||
           strcasecmp(text, "yes") == 0;
}

static void read_duration_or_off(struct reader *reader, const struct setting *setting,
                                 struct node *node, void *value)
{
    if (value_is_off(node->text))
        *(int64_t *)value = CONFIG_OFF;
    else if (isalpha((unsigned char)node->text[0]))
        report_error(reader->report, node->position,
                     "'%s' cannot be " QUOTED "; write a duration, as in %s, or off", setting->key,
                     node->text, setting_example(setting));
    else
        read_duration(reader, setting, node, value);
}

static char *describe_duration_or_off(const void *value)
{
    return *(const int64_t *)value == CONFIG_OFF ? must(strdup("off")) : describe_duration(value);
}

const struct setting_type value_duration_or_off = {.read = read_duration_or_off,
                                                   .describe = describe_duration_or_off};
const struct setting_type value_size = {.read = read_size, .describe = describe_size};
const struct setting_type value_duration = {.read = read_duration, .describe = describe_duration};

/* Permissions */

static void init_mode(void *value)
{
    *(int *)value = -1;
}

static void read_mode(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    const char *digits = node->text + (strncasecmp(node->text, "0o", 2) == 0 ? 2 : 0);
    digits += strlen(digits) == 4 && *digits == '0';
    if (strlen(digits) == 3 && strspn(digits, "01234567") == 3)
        *(int *)value = (int)strtol(digits, NULL, 8);
    else
        report_error(reader->report, node->position,
                     "'%s' cannot be " QUOTED "; write three octal digits, as in %s", setting->key,
                     node->text, setting_example(setting));
}

static char *describe_mode(const void *value)
{
    int mode = *(const int *)value;
    return mode < 0 ? must(strdup("")) : must_format("%04o", (unsigned)mode);
}

const struct setting_type value_mode = {
    .init = init_mode, .read = read_mode, .describe = describe_mode};

/* Text */

static void read_name(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    const char *end = node->text;
    while (*end && !iscntrl((unsigned char)*end))
        end++;
    if (*end)
        report_error(
            reader->report, node->position,
            "'%s' cannot contain a tab, a line end or another control character; remove it",
            setting->key);
    else if (strlen(node->text) > setting->max)
        report_error(reader->report, node->position,
                     "'%s' is longer than %" PRIu64 " bytes; shorten it", setting->key,
                     setting->max);
    else
        *(char **)value = must(strdup(node->text));
}

static void read_key_part(struct reader *reader, const struct setting *setting, struct node *node,
                          void *value)
{
    if (strchr(node->text, ' '))
        report_error(reader->report, node->position,
                     "'%s' contains a space, which no key can; remove it", setting->key);
    else
        read_name(reader, setting, node, value);
}

static void read_path(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    char **path = value;
    /* The message would quote it, and it may be a private key. */
    if (strstr(node->text, "-----BEGIN")) {
        report_error(reader->report, node->position,
                     "'%s' takes a path, not a file's content; save that, and name the file",
                     setting->key);
        return;
    }
    read_name(reader, setting, node, path);
    if (*path && **path != '/' && reader->directory) {
        free(*path);
        *path = must_format("%s/%s", reader->directory, node->text);
    }
}

static void read_path_or_off(struct reader *reader, const struct setting *setting,
                             struct node *node, void *value)
{
    if (value_is_on(node->text))
        report_error(reader->report, node->position,
                     "'%s' takes a path or off; write one, such as %s", setting->key,
                     setting_example(setting));
    else if (!value_is_off(node->text))
        read_path(reader, setting, node, value);
}

static char *describe_text(const void *value)
{
    const char *text = *(char *const *)value;
    return must(strdup(text ? text : ""));
}

static void fini_text(void *value)
{
    free(*(char **)value);
}

const struct setting_type value_name = {
    .read = read_name, .describe = describe_text, .fini = fini_text};
const struct setting_type value_path = {
    .read = read_path, .describe = describe_text, .fini = fini_text};
const struct setting_type value_path_or_off = {
    .read = read_path_or_off, .describe = describe_text, .fini = fini_text};
const struct setting_type value_key_part = {
    .read = read_key_part, .describe = describe_text, .fini = fini_text};
