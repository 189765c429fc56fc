#include "cli/key_list.h"

#include <errno.h>

#include "cli/command.h"
#include "protocol/request.h"

const char *key_list_problem(struct slice key)
{
    if (key.size == 0)
        return "the key is empty; give at least one character";
    for (size_t i = 0; i < key.size; i++) {
        if (key.data[i] == ' ' || key.data[i] == '\t')
            return "a key cannot contain a space or a tab; give each key by itself";
        if ((unsigned char)key.data[i] < ' ')
            return "a key cannot contain a control character; give it as the client sends it";
    }
    if (key.size > KEY_SIZE_MAX)
        return "a key cannot be longer than 250 bytes; give it as the client sends it";
    return NULL;
}

static void report(struct key_list *list, const char *problem)
{
    command_complain("%s, line %zu: %s", list->name, list->line_number, problem);
    list->failed = true;
}

/* Lines end in LF, CRLF or CR. Returns false at the end, or after a report. */
static bool read_line(struct key_list *list, struct slice *line)
{
    size_t size = 0;
    int byte = getc_unlocked(list->stream);
    if (byte == '\n' && list->after_carriage_return)
        byte = getc_unlocked(list->stream);
    list->line_number++;
    for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getc_unlocked(list->stream)) {
        if (byte == '\0') {
            report(list, "a NUL byte, so this is UTF-16 or not text; save the keys as UTF-8");
            return false;
        }
        if (size == sizeof list->line) {
            report(list, "the line is longer than 4096 bytes; give one key a line");
            return false;
        }
        list->line[size++] = (char)byte;
    }
    if (ferror(list->stream)) {
        report(list, strerror(errno));
        return false;
    }
    list->after_carriage_return = byte == '\r';
    *line = (struct slice){list->line, size};
    return byte != EOF || size > 0;
}

static struct slice trim(struct slice line)
{
    /* Files joined with `cat` have their marks in the middle. */
    const struct slice byte_order_mark = SLICE("\xef\xbb\xbf");
    if (slice_starts_with(line, byte_order_mark))
        line = slice_after(line, byte_order_mark.size);
    return slice_trim(line);
}

/* Quotes are legal in a key, so we cannot tell whether an export added them. */
static void warn_of_quotes(struct key_list *list, struct slice key)
{
    bool quoted = key.size >= 2 && (key.data[0] == '"' || key.data[0] == '\'') &&
                  key.data[key.size - 1] == key.data[0];
    if (quoted && !list->warned_of_quotes) {
        command_complain("warning: %s, line %zu: quotes count as part of a key; remove them "
                         "unless the client sends them",
                         list->name, list->line_number);
        list->warned_of_quotes = true;
    }
}

/* `END` is also a legal key, and counts as one in a list that starts with another. */
static enum metadump_line read_metadump(struct key_list *list, struct slice line)
{
    enum metadump_line kind = metadump_parse(line, &list->item);
    bool first = !list->started;
    list->started = true;
    if (kind == METADUMP_ITEM)
        list->in_metadump = true;
    if (!first && !list->in_metadump)
        return METADUMP_MALFORMED;
    if (kind == METADUMP_END && first) {
        command_complain(
            "warning: %s, line %zu: taken as the end of an empty metadump, not as a key",
            list->name, list->line_number);
        list->in_metadump = true;
    }
    if (kind == METADUMP_BUSY || kind == METADUMP_REFUSED)
        report(list, "the server refused the metadump; see its answer there, and dump again");
    return kind;
}

bool key_list_next(struct key_list *list, struct slice *key)
{
    struct slice line;
    while (read_line(list, &line)) {
        *key = trim(line);
        if (key->size == 0)
            continue;
        enum metadump_line kind =
            list->takes_metadump ? read_metadump(list, *key) : METADUMP_MALFORMED;
        if (kind == METADUMP_ITEM) {
            *key = metadump_key(&list->item);
            return true;
        }
        if (kind != METADUMP_MALFORMED)
            continue;
        const char *problem = key_list_problem(*key);
        if (list->in_metadump && slice_starts_with(*key, SLICE("key=")))
            problem = "this line of a metadump is cut short or damaged; remove it, or dump again";
        if (!problem) {
            warn_of_quotes(list, *key);
            return true;
        }
        report(list, problem);
    }
    return false;
}
