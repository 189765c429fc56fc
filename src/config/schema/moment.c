#include "config/schema/moment.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"

#define DATE "0000-00-00"
#define DATE_AND_TIME DATE "T00:00:00"

/* In `shape`, a 0 stands for any digit, and a T for either case of it or a space. */
static bool starts_like(const char *text, const char *shape)
{
    for (; *shape; shape++, text++) {
        unsigned char byte = (unsigned char)*text;
        if (*shape == '0' ? !isdigit(byte)
                          : toupper(byte) != *shape && !(*shape == 'T' && byte == ' '))
            return false;
    }
    return true;
}

static int number_at(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

/* Gives the seconds east of UTC. */
static bool parse_zone(const char *text, long *offset)
{
    struct tm zone = {0};
    const char *end = strptime(strcmp(text, "z") == 0 ? "Z" : text, "%z", &zone);
    *offset = zone.tm_gmtoff;
    return end && *end == '\0' && labs(*offset) < 24L * 3600;
}

/* Returns what is wrong, or NULL. */
static const char *parse(const char *text, int64_t *moment)
{
    if (starts_like(text, DATE) && text[strlen(DATE)] == '\0')
        return "has no time of day";
    if (!starts_like(text, DATE_AND_TIME))
        return "is not a date and a time to the second";
    const char *zone = text + strlen(DATE_AND_TIME);
    if (starts_like(zone, ".0"))
        zone += 1 + strspn(zone + 1, "0123456789");
    zone += strspn(zone, " ");
    long offset;
    if (!parse_zone(zone, &offset))
        return "does not end in a time zone, Z for UTC or an offset such as +02:00";

    const struct tm written = {
        .tm_year = number_at(text) - 1900,
        .tm_mon = number_at(text + 5) - 1,
        .tm_mday = number_at(text + 8),
        .tm_hour = number_at(text + 11),
        .tm_min = number_at(text + 14),
    };
    int seconds = number_at(text + 17); /* 60 is a leap second */
    struct tm normal = written;
    *moment = (int64_t)timegm(&normal) + seconds - offset;
    if (normal.tm_mon != written.tm_mon || normal.tm_mday != written.tm_mday)
        return written.tm_hour < 24 && written.tm_min < 60 ? "names a day that does not exist"
                                                           : "names a time that does not exist";
    return written.tm_min < 60 && seconds <= 60 ? NULL : "names a time that does not exist";
}

static void read_moment(struct reader *reader, const struct setting *setting, struct node *node,
                        void *value)
{
    const char *problem = parse(node->text, value);
    if (problem)
        report_error(reader->report, node->position, QUOTED " %s; write '%s' as in %s", node->text,
                     problem, setting->key, setting_example(setting));
}

static char *describe_moment(const void *value)
{
    return must_format("%" PRId64, *(const int64_t *)value);
}

const struct setting_type moment_setting = {.read = read_moment, .describe = describe_moment};
