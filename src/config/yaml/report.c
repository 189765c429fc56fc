#include "config/yaml/report.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"

/* More than this is some other kind of file, and would flood the log at each reload. */
#define NOTES_MAX 1000

struct report_entry {
    struct position position;
    struct config_note note;
};

__attribute__((format(printf, 4, 0))) static void add(struct report *report,
                                                      struct position position, bool is_error,
                                                      const char *format, va_list values)
{
    char *message = must_vformat(format, values);
    char *text = position.line == 0 ? must_format("%s: %s", position.origin, message)
                                    : must_format("%s:%u:%u: %s", position.origin, position.line,
                                                  position.column, message);
    free(message);
    report->entries = must_grow(report->entries, report->count, sizeof *report->entries);
    report->entries[report->count++] = (struct report_entry){position, {is_error, text}};
    report->failed |= is_error;
}

void report_error(struct report *report, struct position position, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    add(report, position, true, format, values);
    va_end(values);
}

void report_warning(struct report *report, struct position position, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    add(report, position, false, format, values);
    va_end(values);
}

static int compare_entries(const void *a, const void *b)
{
    const struct report_entry *first = a;
    const struct report_entry *second = b;
    if (first->position.line != second->position.line)
        return first->position.line < second->position.line ? -1 : 1;
    if (first->position.column != second->position.column)
        return first->position.column < second->position.column ? -1 : 1;
    return strcmp(first->note.text, second->note.text);
}

static void add_note(struct config_notes *notes, bool is_error, char *text)
{
    notes->notes = must_grow(notes->notes, notes->count, sizeof *notes->notes);
    notes->notes[notes->count++] = (struct config_note){is_error, text};
}

void report_finish(struct report *report, struct config_notes *notes)
{
    if (report->count == 0)
        return;
    qsort(report->entries, report->count, sizeof *report->entries, compare_entries);
    size_t distinct = 0;
    for (size_t i = 0; i < report->count; i++) {
        const struct report_entry *entry = &report->entries[i];
        /* An alias repeats the problems of its anchor. */
        bool repeats = i + 1 < report->count && compare_entries(entry, entry + 1) == 0;
        if (!repeats && distinct++ < NOTES_MAX)
            add_note(notes, entry->note.is_error, entry->note.text);
        else
            free(entry->note.text);
    }
    if (distinct > NOTES_MAX)
        add_note(notes, report->failed,
                 must_format("%s: %zu more problems are not shown; fix those above first",
                             report->entries[report->count - 1].position.origin,
                             distinct - NOTES_MAX));
    free(report->entries);
    report->entries = NULL;
    report->count = 0;
}

void config_notes_fini(struct config_notes *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        free(notes->notes[i].text);
    free(notes->notes);
    *notes = (struct config_notes){0};
}
