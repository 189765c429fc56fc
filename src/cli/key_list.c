#include "cli/key_list.h"

#include <errno.h>
#include <fnmatch.h>

#include "base/byte_order_mark.h"
#include "cli/command.h"
#include "protocol/request.h"
#include "protocol/reserved.h"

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

#define OF_QUOTES "quotes count as part of a key; remove them unless the client sends them"
#define OF_HEADING "this looks like a heading, and counts as a key; remove it unless it is one"
#define OF_COLUMNS                                                                                 \
    "a ',' or ';' counts as part of a key; if this is a table, keep only the keys' column"
#define OF_INVISIBLE                                                                               \
    "an invisible character counts as part of a key; remove it unless the client sends it"

/* These are legal keys, so we cannot tell whether an export or a paste made them. */
static const struct doubt {
    const char *pattern;
    bool only_first; /* a table shows it on its first line, and elsewhere it is likely a key */
    const char *warning;
} doubts[] = {
    {"\"*\"", false, OF_QUOTES},
    {"'*'", false, OF_QUOTES},
    {"```*", true, "the ``` lines are Markdown, and count as keys; remove them"},
    {"key", true, OF_HEADING},
    {"keys", true, OF_HEADING},
    {"sep=?", true, OF_HEADING},
    {"*[,;]*", true, OF_COLUMNS},
    {"*\u00a0*", false, OF_INVISIBLE},
    {"*\u200b*", false, OF_INVISIBLE},
};

/* Once for each pattern. */
static void warn_of_doubts(struct key_list *list, struct slice key, bool is_first)
{
    char text[KEY_SIZE_MAX + 1];
    *put_slice(text, key) = '\0';
    for (unsigned i = 0; i < COUNT_OF(doubts); i++) {
        if ((doubts[i].only_first && !is_first) ||
            fnmatch(doubts[i].pattern, text, FNM_CASEFOLD) != 0)
            continue;
        if (!(list->doubts_raised & 1U << i))
            command_complain("warning: %s, line %zu: %s", list->name, list->line_number,
                             doubts[i].warning);
        list->doubts_raised |= 1U << i;
        return;
    }
}

/* `OK` and `END` are also legal keys, and count as such in a list that starts with another. */
static enum metadump_line read_metadump(struct key_list *list, struct slice line, bool first)
{
    enum metadump_line kind = metadump_parse(line, &list->item);
    if (kind == METADUMP_ITEM || (kind == METADUMP_BEGIN && first))
        list->in_metadump = true;
    if (!first && !list->in_metadump)
        return METADUMP_MALFORMED;
    if (kind == METADUMP_END && first) {
        command_complain(
            "warning: %s, line %zu: taken as the end of an empty metadump, not as a key",
            list->name, list->line_number);
        list->in_metadump = true;
    }
    if (kind == METADUMP_BUSY || kind == METADUMP_CROWDED || kind == METADUMP_REFUSED)
        report(list, "the server refused the metadump; see its answer there, and dump again");
    return kind;
}

bool key_list_next(struct key_list *list, struct slice *key)
{
    struct slice line;
    while (read_line(list, &line)) {
        /* Files joined with `cat` have their marks in the middle. */
        *key = slice_trim(without_byte_order_mark(line));
        if (key->size == 0)
            continue;
        bool is_first = !list->started;
        list->started = true;
        enum metadump_line kind =
            list->takes_metadump ? read_metadump(list, *key, is_first) : METADUMP_MALFORMED;
        if (kind == METADUMP_ITEM && !key_is_reserved(metadump_key(&list->item))) {
            *key = metadump_key(&list->item);
            return true;
        }
        if (kind != METADUMP_MALFORMED)
            continue;
        const char *problem = key_list_problem(*key);
        if (list->in_metadump && slice_starts_with(*key, SLICE("key=")))
            problem = "this line of a metadump is cut short or damaged; remove it, or dump again";
        if (!problem) {
            warn_of_doubts(list, *key, is_first);
            return true;
        }
        report(list, problem);
    }
    return false;
}
