#include "cli/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/escape.h"
#include "route/ring_set.h"

/* Takes `bytes`. */
static void write_line(FILE *stream, const char *prefix, char *bytes)
{
    char *text = escape_text(slice_of(bytes), ESCAPE_CONTROLS);
    fprintf(stream, "%s%s\n", prefix, text);
    free(text);
    free(bytes);
}

void command_print(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    write_line(stdout, "", must_vformat(format, values));
    va_end(values);
}

void command_complain(const char *format, ...)
{
    /* Keeps the order of the two streams where they go to one file. */
    fflush(stdout);
    va_list values;
    va_start(values, format);
    write_line(stderr, "mcring: ", must_vformat(format, values));
    va_end(values);
}

void command_show_notes(struct config_notes *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        write_line(stderr,
                   notes->notes[i].is_error ? "" : "warning: ", must(strdup(notes->notes[i].text)));
    config_notes_fini(notes);
}

void command_list_pools(const struct config *config)
{
    for (size_t i = 0; i < config->listed_pool_count; i++)
        fprintf(stderr, "  %s\n", config->listed_pools[i].name);
}

struct config *command_load_config(const struct config_source *source)
{
    struct config_notes notes = {0};
    struct config *config = config_load(source, &notes);
    command_show_notes(&notes);
    return config;
}

struct ring_set *command_build_ring_set(struct config *config)
{
    struct ring_set *ring_set = config ? ring_set_new(config, NULL) : NULL;
    if (config && !ring_set)
        command_complain("out of memory for the rings; lower `points` or the weights");
    return ring_set;
}
