#include "admin/remarks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "admin/findings.h"
#include "base/alloc.h"
#include "config/config.h"

/* Up to this many servers have a sentence each. */
#define APART_MAX 3

struct figure *remarks_add(struct remarks *remarks, unsigned lists, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = must_vformat(format, values);
    va_end(values);
    remarks->all = must_grow(remarks->all, remarks->count, sizeof *remarks->all);
    struct remark *remark = &remarks->all[remarks->count++];
    *remark = (struct remark){remarks->pool, remarks->address, lists, .text = text};
    return &remark->figure;
}

static void say(struct findings *findings, const struct remark *remark, const char *who,
                struct figure figure)
{
    char end[48] = "";
    if (figure.kind == FIGURE_KEYS_LEFT)
        (void)snprintf(end, sizeof end, " (%" PRIu64 " left)", figure.value);
    else if (figure.kind == FIGURE_PERCENT_DONE)
        (void)snprintf(end, sizeof end, " (%" PRIu64 "%%)", figure.value);
    else if (figure.kind == FIGURE_SECONDS_LEFT)
        (void)snprintf(end, sizeof end, " (%" PRIu64 "s more)", figure.value);
    struct subject whole = findings->subject;
    findings->subject = (struct subject){whole.part, remark->pool, remark->address};
    findings_add(findings, remark->lists, "pool %s: %s %s%s", remark->pool->title, who,
                 remark->text, end);
    findings->subject = whole;
}

static void say_alone(struct findings *findings, const struct remark *remark)
{
    char *who = must_format("server %s", remark->address);
    say(findings, remark, who, remark->figure);
    free(who);
}

static uint64_t combine(struct figure figure, uint64_t value)
{
    if (figure.kind == FIGURE_KEYS_LEFT)
        return figure.value + value;
    return figure.kind == FIGURE_PERCENT_DONE ? MIN(figure.value, value) : MAX(figure.value, value);
}

static bool are_alike(const struct remark *a, const struct remark *b)
{
    return strcmp(a->text, b->text) == 0 && strcmp(a->pool->title, b->pool->title) == 0;
}

/* Says `first`, and those like it before `end`. */
static void say_with_its_like(struct findings *findings, struct remark *first,
                              const struct remark *end)
{
    const struct remark *named[APART_MAX] = {first};
    struct figure figure = first->figure;
    size_t count = 1;
    for (struct remark *other = first + 1; other < end; other++) {
        if (other->is_said || !are_alike(first, other))
            continue;
        other->is_said = true;
        bool is_repeat = false;
        for (size_t i = 0; i < MIN(count, APART_MAX); i++)
            is_repeat |= strcmp(named[i]->address, other->address) == 0;
        if (is_repeat)
            continue;
        if (count < APART_MAX)
            named[count] = other;
        count++;
        figure.value = combine(figure, other->figure.value);
    }
    if (count <= APART_MAX) {
        for (size_t i = 0; i < count; i++)
            say_alone(findings, named[i]);
        return;
    }
    char *who = must_format("each of %zu servers, such as %s,", count, first->address);
    say(findings, first, who, figure);
    free(who);
}

void remarks_finish(struct remarks *remarks, struct findings *findings)
{
    for (size_t i = 0; i < remarks->count; i++) {
        struct remark *remark = &remarks->all[i];
        if (!remark->pool->zone)
            say_alone(findings, remark);
        else if (!remark->is_said)
            say_with_its_like(findings, remark, remarks->all + remarks->count);
        free(remark->text);
    }
    free(remarks->all);
}
