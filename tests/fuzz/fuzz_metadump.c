/* A line of a server's list of keys. */
#include "protocol/metadump.h"
#include "wire.h"

static enum metadump_line parse(const struct bytes *line, struct metadump_item *item)
{
    struct slice exact = exact_new(bytes_all(line));
    enum metadump_line kind = metadump_parse(exact, item);
    exact_free(exact);
    return kind;
}

/* Any key that a server lists comes back the same, or is refused for its size. */
static void check_listing(struct slice key)
{
    static const char digits[] = "0123456789ABCDEF";
    struct bytes line = {0};
    bytes_add(&line, SLICE("key="));
    for (size_t i = 0; i < key.size; i++) {
        unsigned char byte = (unsigned char)key.data[i];
        if (byte >= 'a' && byte <= 'z')
            bytes_add(&line, (struct slice){key.data + i, 1});
        else
            bytes_add(&line,
                      (struct slice){(char[]){'%', digits[byte / 16], digits[byte % 16]}, 3});
    }
    bytes_add(&line, SLICE(" exp=-1 la=1 cas=2 fetch=no cls=1 size=63\n"));

    struct metadump_item item;
    bool fits = key.size > 0 && key.size <= METADUMP_KEY_MAX;
    CHECK(parse(&line, &item) == (fits ? METADUMP_ITEM : METADUMP_MALFORMED));
    CHECK(!fits || slice_equal(metadump_key(&item), key));
    bytes_fini(&line);
}

static void check_item(const struct metadump_item *item)
{
    CHECK(item->key_size > 0 && item->key_size <= METADUMP_KEY_MAX);
    check_listing(metadump_key(item));
    if (request_can_name(metadump_key(item))) {
        struct request request;
        request_init_delete(&request, metadump_key(item));
        wire_check_request(&request);
    }
}

void fuzz_metadump(struct slice input)
{
    struct metadump_item item;
    enum metadump_line kind = metadump_parse(input, &item);
    if (kind == METADUMP_ITEM)
        check_item(&item);

    struct bytes line = {0};
    struct metadump_item again;
    bytes_add(&line, input);
    bytes_add(&line, SLICE("\r\n"));
    CHECK(parse(&line, &again) == kind);
    if (kind == METADUMP_ITEM)
        CHECK(slice_equal(metadump_key(&item), metadump_key(&again)));
    bytes_fini(&line);

    if (input.size <= METADUMP_KEY_MAX + 1)
        check_listing(input);
}
