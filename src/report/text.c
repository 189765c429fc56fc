#include "report/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistr.h>
#include <uniwidth.h>

#include "base/alloc.h"
#include "base/escape.h"

char *text_printable(const char *bytes)
{
    return escape_text(slice_of(bytes), ESCAPE_UNPRINTABLE);
}

size_t text_width(const char *text)
{
    return (size_t)u8_strwidth((const uint8_t *)text, "UTF-8");
}

/* Where the first `width` columns end. */
static const char *skip_columns(const char *text, size_t width)
{
    for (size_t used = 0; *text && used < width;) {
        ucs4_t character;
        text = (const char *)u8_next(&character, (const uint8_t *)text);
        used += (size_t)uc_width(character, "UTF-8");
    }
    return text;
}

char *text_shortened(const char *bytes, size_t width)
{
    char *text = text_printable(bytes);
    size_t whole = text_width(text);
    if (whole <= width)
        return text;
    size_t half = width / 2 - 1;
    char *shorter = must_format("%.*s…%s", (int)(skip_columns(text, half) - text), text,
                                skip_columns(text, whole - half));
    free(text);
    return shorter;
}

/* The characters whose first byte is marked, with an ellipsis for each gap. */
static char *excerpt(const char *text, const bool *is_kept)
{
    char *shown = must_calloc(strlen(text) + 1, sizeof "…");
    char *end = shown;
    bool is_in_gap = false;
    for (size_t at = 0, size; text[at]; at += size) {
        size = (size_t)u8_strmblen((const uint8_t *)text + at);
        if (is_kept[at] || !is_in_gap)
            end = put_slice(end, is_kept[at] ? (struct slice){text + at, size} : SLICE("…"));
        is_in_gap = !is_kept[at];
    }
    return shown;
}

/* Marks one more byte, unless the excerpt would then be too wide. */
static bool keep(const char *text, bool *is_kept, size_t at, size_t width)
{
    if (is_kept[at])
        return true;
    is_kept[at] = true;
    char *shown = excerpt(text, is_kept);
    is_kept[at] = text_width(shown) <= width;
    free(shown);
    return is_kept[at];
}

static bool is_in_word(char byte)
{
    return isalnum((unsigned char)byte) || (byte & 0x80);
}

char *text_distinct(char *const *texts, size_t count, size_t index, size_t width)
{
    const char *text = texts[index];
    if (text_width(text) <= width)
        return must(strdup(text));
    size_t size = strlen(text);
    bool *is_kept = must_calloc(size + 1, sizeof *is_kept);
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (text[at] && text[at] == texts[i][at])
            at++;
        while ((text[at] & 0xc0) == 0x80)
            at--;
        keep(text, is_kept, at, width);
    }
    for (size_t at = 1; at < size; at++) {
        if (is_kept[at - 1] && is_in_word(text[at - 1]) && is_in_word(text[at]))
            keep(text, is_kept, at, width);
    }
    for (size_t at = size - 1; at > 0; at--) {
        if (is_kept[at] && is_in_word(text[at - 1]))
            keep(text, is_kept, at - 1, width);
    }
    for (size_t at = 0; at < size && keep(text, is_kept, at, width);)
        at++;
    char *shown = excerpt(text, is_kept);
    free(is_kept);
    return shown;
}
