#include "base/escape.h"

#include <unictype.h>
#include <unistr.h>

#include "base/alloc.h"

#define UNPRINTABLE (UC_CATEGORY_MASK_C | UC_CATEGORY_MASK_Zl | UC_CATEGORY_MASK_Zp)

static bool is_escaped(ucs4_t character, enum escape level)
{
    return (level >= ESCAPE_CONTROLS && (character < ' ' || character == 0x7f)) ||
           (level >= ESCAPE_UNPRINTABLE &&
            uc_is_general_category_withtable(character, UNPRINTABLE)) ||
           (level >= ESCAPE_AMBIGUOUS && (character == ' ' || character == '\\'));
}

char *escape_next(char *to, struct slice *rest, enum escape level)
{
    const uint8_t *bytes = (const uint8_t *)rest->data;
    ucs4_t character;
    int size = u8_mbtoucr(&character, bytes, rest->size);
    if (size > 0 && !is_escaped(character, level)) {
        *rest = slice_after(*rest, (size_t)size);
        return mempcpy(to, bytes, (size_t)size);
    }
    static const char digits[] = "0123456789abcdef";
    const char escaped[] = {'\\', 'x', digits[*bytes >> 4], digits[*bytes & 0xf]};
    *rest = slice_after(*rest, 1);
    return mempcpy(to, escaped, sizeof escaped);
}

char *escape_text(struct slice bytes, enum escape level)
{
    char *text = must_calloc(bytes.size + 1, ESCAPE_SIZE_MAX);
    for (char *end = text; bytes.size > 0;)
        end = escape_next(end, &bytes, level);
    return text;
}
