#include "report/text.h"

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
