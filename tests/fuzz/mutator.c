/* libFuzzer's way to change an input. Nearly any change of bytes spoils JSON, so where there is
 * an object, this usually changes one of its values instead. */
#include <jansson.h>
#include <stdlib.h>

#include "fuzz.h"

#define NODES_MAX 2048

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static const char *const oddities[] = {
    "null",
    "true",
    "false",
    "0",
    "1",
    "2",
    "-1",
    "-2",
    "2147483648",
    "\"\"",
    "[]",
    "{}",
    "[[]]",
    "1e300",
    "\"nan\"",
    "\"%00\"",
    "\"\\u001b\\n\"",
    "9223372036854775807",
    "-9223372036854775808",
};

struct nodes {
    struct {
        json_t *parent;
        const char *key; /* or NULL, for `index` */
        size_t index;
        json_t *value;
    } all[NODES_MAX];
    size_t count;
};

static void collect(struct nodes *nodes, json_t *parent)
{
    void *member = json_object_iter(parent);
    for (size_t i = 0; (member || i < json_array_size(parent)) && nodes->count < NODES_MAX; i++) {
        json_t *value = member ? json_object_iter_value(member) : json_array_get(parent, i);
        nodes->all[nodes->count].parent = parent;
        nodes->all[nodes->count].key = json_object_iter_key(member);
        nodes->all[nodes->count].index = i;
        nodes->all[nodes->count++].value = value;
        collect(nodes, value);
        member = json_object_iter_next(parent, member);
    }
}

/* NULL removes the value. */
static json_t *vary(const json_t *value, const json_t *other, unsigned *seed)
{
    char text[512];
    size_t size = json_string_length(value);
    int way = rand_r(seed) % 6;
    if (way == 0)
        return NULL;
    if (way == 1)
        return json_deep_copy(other);
    if (way > 3 && size > 0 && size < sizeof text) {
        memcpy(text, json_string_value(value), size);
        return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, size, sizeof text));
    }
    return json_loads(oddities[(size_t)rand_r(seed) % COUNT_OF(oddities)], JSON_DECODE_ANY, NULL);
}

static void change(json_t *document, unsigned *seed)
{
    static struct nodes nodes;
    nodes.count = 0;
    collect(&nodes, document);
    if (nodes.count == 0)
        return;
    __auto_type node = &nodes.all[(size_t)rand_r(seed) % nodes.count];
    __auto_type other = &nodes.all[(size_t)rand_r(seed) % nodes.count];
    bool adds = rand_r(seed) % 8 == 0;
    json_t *value = adds ? json_deep_copy(node->value) : vary(node->value, other->value, seed);
    if (node->key && value)
        json_object_set_new(node->parent, adds && other->key ? other->key : node->key, value);
    else if (node->key)
        json_object_del(node->parent, node->key);
    else if (value)
        (adds ? json_array_insert_new : json_array_set_new)(node->parent, node->index, value);
    else
        json_array_remove(node->parent, node->index);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    size_t start = size > 0 ? (size_t)rand_r(&seed) % size : 0;
    while (start > 0 && data[start - 1] != '\n' && data[start - 1] != '\0')
        start--;
    uint8_t *brace = rand_r(&seed) % 8 ? memchr(data + start, '{', size - start) : NULL;
    start = brace ? (size_t)(brace - data) : size;
    json_error_t end;
    json_t *document = json_loadb((char *)data + start, size - start, JSON_DISABLE_EOF_CHECK, &end);
    if (!document)
        return LLVMFuzzerMutate(data, size, room);
    change(document, &seed);
    size_t rest = size - start - (size_t)end.position;
    size_t length = json_dumpb(document, NULL, 0, JSON_COMPACT);
    if (start + length + rest <= room) {
        memmove(data + start + length, data + size - rest, rest);
        json_dumpb(document, (char *)data + start, length, JSON_COMPACT);
        size = start + length + rest;
    }
    json_decref(document);
    return size;
}
