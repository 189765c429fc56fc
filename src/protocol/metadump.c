#include "protocol/metadump.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

/* The first that starts a line applies. */
static const struct {
    struct slice start;
    enum metadump_line kind;
} statuses[] = {
    {SLICE_INIT("OK"), METADUMP_BEGIN},
    {SLICE_INIT("END"), METADUMP_END},
    {SLICE_INIT("NOTSTARTED"), METADUMP_END},
    {SLICE_INIT("BUSY"), METADUMP_BUSY},
    {SLICE_INIT("ERROR locked"), METADUMP_BUSY}, /* the hash table is growing */
    {SLICE_INIT("ERROR Too many open connections"), METADUMP_CROWDED},
    {SLICE_INIT("ERROR"), METADUMP_REFUSED},
    {SLICE_INIT("CLIENT_ERROR"), METADUMP_REFUSED},
    {SLICE_INIT("SERVER_ERROR"), METADUMP_REFUSED},
    {SLICE_INIT("BADCLASS"), METADUMP_REFUSED},
};

static enum metadump_line parse_status(struct slice line)
{
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        struct slice start = statuses[i].start;
        if (slice_starts_with(line, start) &&
            (line.size == start.size || line.data[start.size] == ' '))
            return statuses[i].kind;
    }
    return METADUMP_MALFORMED;
}

static bool decode_key(struct slice text, struct metadump_item *item)
{
    item->key_size = 0;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%') {
            if (text.size - i < 3 || !isxdigit((unsigned char)text.data[i + 1]) ||
                !isxdigit((unsigned char)text.data[i + 2]))
                return false;
            byte = (char)strtoul((char[]){text.data[i + 1], text.data[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        if (item->key_size == sizeof item->key)
            return false;
        item->key[item->key_size++] = byte;
    }
    return item->key_size > 0;
}

static bool is_expiry(struct slice text)
{
    uint64_t time;
    return slice_equal(text, SLICE("-1")) || slice_to_number(text, INT64_MAX, &time);
}

/* Takes the next word off `rest`. False unless it starts with `name`. */
static bool take_field(struct slice *rest, struct slice name, struct slice *value)
{
    struct slice word = slice_next_word(rest);
    if (!slice_starts_with(word, name))
        return false;
    *value = slice_after(word, name.size);
    return true;
}

/* Stores the number in `word` if that is `name` and a number up to `max`. */
static bool read_number(struct slice word, struct slice name, uint64_t max, uint64_t *number)
{
    return slice_starts_with(word, name) &&
           slice_to_number(slice_after(word, name.size), max, number);
}

/* Versions differ in the fields that follow the expiry, so unknown ones are passed over. */
static void parse_details(struct slice rest, struct metadump_item *item)
{
    item->last_access = 0;
    item->cas = 0;
    item->was_fetched = false;
    item->slab_class = 0;
    item->size = 0;
    for (struct slice word; (word = slice_next_word(&rest)).size > 0;) {
        uint64_t number;
        if (read_number(word, SLICE("la="), INT64_MAX, &number))
            item->last_access = (int64_t)number;
        else if (read_number(word, SLICE("cas="), UINT64_MAX, &number))
            item->cas = number;
        else if (read_number(word, SLICE("cls="), UINT_MAX, &number))
            item->slab_class = (unsigned)number;
        else if (read_number(word, SLICE("size="), SIZE_MAX, &number))
            item->size = (size_t)number;
        else if (slice_equal(word, SLICE("fetch=yes")))
            item->was_fetched = true;
    }
}

enum metadump_line metadump_parse(struct slice line, struct metadump_item *item)
{
    while (line.size > 0 && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r'))
        line.size--;
    struct slice rest = line;
    struct slice key;
    struct slice expiry;
    if (!take_field(&rest, SLICE("key="), &key))
        return parse_status(line);
    bool valid =
        take_field(&rest, SLICE("exp="), &expiry) && decode_key(key, item) && is_expiry(expiry);
    if (!valid)
        return METADUMP_MALFORMED;
    parse_details(rest, item);
    return METADUMP_ITEM;
}

bool metadump_can_hang_up(struct slice version)
{
    static const uint64_t first_safe[] = {1, 6, 26};
    for (size_t i = 0; i < COUNT_OF(first_safe); i++) {
        size_t digits = 0;
        while (digits < version.size && isdigit((unsigned char)version.data[digits]))
            digits++;
        uint64_t number;
        if (!slice_to_number((struct slice){version.data, digits}, UINT64_MAX, &number))
            return false;
        if (number != first_safe[i])
            return number > first_safe[i];
        version = slice_after(version, digits + (digits < version.size));
    }
    return true;
}
