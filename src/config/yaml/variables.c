#include "config/yaml/variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/config.h"

#define EXPANDED_SIZE_MAX (4L * 1024 * 1024)

static size_t measure_name(const char *text)
{
    size_t size = 0;
    while (text[size] == '_' || isalnum((unsigned char)text[size]))
        size++;
    return isdigit((unsigned char)*text) ? 0 : size;
}

/* `inside` is what stands between the braces. */
static bool put_variable(FILE *out, char *inside, struct report *report, struct position position)
{
    char *rest = inside + measure_name(inside);
    const char *fallback = strncmp(rest, ":-", 2) == 0 ? rest + 2 : NULL;
    if (strstr(inside, "${")) {
        report_error(report, position, "variables cannot be nested; give a plain default");
        return false;
    }
    if (rest == inside || (*rest != '\0' && !fallback)) {
        report_error(report, position,
                     "'${%.120s}' is not a variable; write ${NAME} or ${NAME:-default}", inside);
        return false;
    }
    *rest = '\0';
    const char *value = getenv(inside);
    if (fallback && (!value || *value == '\0'))
        value = fallback;
    if (value)
        fputs(value, out);
    else
        report_error(report, position,
                     "the variable %.120s is not set; set it, or write ${%.120s:-default}", inside,
                     inside);
    return value != NULL;
}

/* `size` is that of `out`. */
static bool put_expanded(FILE *out, const size_t *size, const char *text, struct report *report,
                         struct position position)
{
    bool valid = true;
    for (const char *open; (open = strstr(text, "${"));) {
        if (open > text && open[-1] == '$') {
            fwrite(text, 1, (size_t)(open - text), out);
            fputc('{', out);
            text = open + 2;
            continue;
        }
        const char *close = strchr(open, '}');
        if (!close) {
            report_error(report, position, "'${' is never closed; add the '}'");
            return false;
        }
        fwrite(text, 1, (size_t)(open - text), out);
        char *inside = must(strndup(open + 2, (size_t)(close - open - 2)));
        valid &= put_variable(out, inside, report, position);
        free(inside);
        text = close + 1;
        fflush(out);
        if (*size > EXPANDED_SIZE_MAX) {
            report_error(report, position, "the value expands to more than 4MB; shorten it");
            return false;
        }
    }
    fputs(text, out);
    return valid;
}

char *variables_escape(const char *text)
{
    char *escaped = must_calloc(2 * strlen(text) + 1, 1);
    for (char *to = escaped; *text; text++) {
        if (strncmp(text, "${", 2) == 0)
            *to++ = '$';
        *to++ = *text;
    }
    return escaped;
}

char *variables_expand(const char *text, struct report *report, struct position position)
{
    char *expanded = NULL;
    size_t size;
    FILE *out = must(open_memstream(&expanded, &size));
    bool valid = put_expanded(out, &size, text, report, position);
    fclose(out);
    if (valid)
        return expanded;
    free(expanded);
    return NULL;
}

char *variables_expand_secret(const char *text, struct report *report, struct position position)
{
    if (strncmp(text, "${", 2) == 0 && strcmp(text + 2 + measure_name(text + 2), "}") == 0)
        return variables_expand(text, report, position);
    struct report unshown = {0};
    struct config_notes notes = {0};
    char *expanded = variables_expand(text, &unshown, position);
    report_finish(&unshown, &notes);
    config_notes_fini(&notes);
    if (!expanded)
        report_error(report, position,
                     "a '${' here is not a variable that is set; set it, or write $${ for a "
                     "plain ${");
    return expanded;
}
