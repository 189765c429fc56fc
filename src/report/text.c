#include "report/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <unictype.h>
#include <unistr.h>
#include <uniwidth.h>

#include "base/alloc.h"
#include "base/slice.h"

static char *escape(const char *bytes, uint32_t categories)
{
    struct slice rest = slice_of(bytes);
    char *text = must_calloc(rest.size + 1, sizeof "\\xNN");
    for (char *end = text; rest.size > 0;) {
        ucs4_t character;
        int size = u8_mbtoucr(&character, (const uint8_t *)rest.data, rest.size);
        if (size < 0 || uc_is_general_category_withtable(character, categories)) {
            end += sprintf(end, "\\x%02x", (unsigned char)rest.data[0]);
            size = 1;
        } else {
            end = put_slice(end, (struct slice){rest.data, (size_t)size});
        }
        rest = slice_after(rest, (size_t)size);
    }
    return text;
}

char *text_valid(const char *bytes)
{
    return escape(bytes, 0);
}

char *text_printable(const char *bytes)
{
    return escape(bytes, UC_CATEGORY_MASK_C | UC_CATEGORY_MASK_Zl | UC_CATEGORY_MASK_Zp);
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
