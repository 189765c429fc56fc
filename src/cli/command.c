#include "cli/command.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "route/layout.h"

static void write_line(FILE *stream, const char *prefix, const char *text)
{
    fputs(prefix, stream);
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (iscntrl(byte))
            fprintf(stream, "\\x%02x", byte);
        else
            fputc(byte, stream);
    }
    fputc('\n', stream);
}

__attribute__((format(printf, 3, 0))) static void format_line(FILE *stream, const char *prefix,
                                                              const char *format, va_list values)
{
    char *text;
    if (vasprintf(&text, format, values) < 0)
        text = NULL;
    write_line(stream, prefix, must(text));
    free(text);
}

void command_print(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    format_line(stdout, "", format, values);
    va_end(values);
}

void command_complain(const char *format, ...)
{
    /* Keeps the order of the two streams where they go to one file. */
    fflush(stdout);
    va_list values;
    va_start(values, format);
    format_line(stderr, "mcring: ", format, values);
    va_end(values);
}

void command_show_notes(struct config_notes *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        write_line(stderr, notes->notes[i].is_error ? "" : "warning: ", notes->notes[i].text);
    config_notes_fini(notes);
}

struct config *command_load_config(const struct config_source *source)
{
    struct config_notes notes = {0};
    struct config *config = config_load(source, &notes);
    command_show_notes(&notes);
    return config;
}

struct layout *command_build_layout(struct config *config)
{
    struct layout *layout = config ? layout_new(config) : NULL;
    if (config && !layout)
        command_complain("out of memory for the rings; lower `points` or the weights");
    return layout;
}
