#include "protocol/node_list.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/alloc.h"

/* Each is many times what the largest cluster takes. */
#define TEXT_SIZE_MAX (1U << 20)
#define LINES_MAX 256

static const char *read_address(struct address *address, const char *host, const char *port)
{
    char *text =
        strchr(host, ':') ? must_format("[%s]:%s", host, port) : must_format("%s:%s", host, port);
    const char *problem = address_init(address, text, NULL);
    free(text);
    return problem;
}

static bool read_node(struct listed_node *node, char *word)
{
    const char *host = strsep(&word, "|");
    const char *ip = strsep(&word, "|");
    const char *port = word;
    if (!port || read_address(&node->address, *host ? host : ip, port))
        return false;
    struct address given;
    if (*ip && !read_address(&given, ip, port)) {
        if (given.kind == ADDRESS_IP) {
            node->ip = given.socket;
            socket_address_set_port(&node->ip, 0);
        }
        address_fini(&given);
    }
    return node->address.kind != ADDRESS_UNIX;
}

static int compare_nodes(const void *left, const void *right)
{
    const struct listed_node *a = left;
    const struct listed_node *b = right;
    return strcmp(a->address.text, b->address.text);
}

static const char *read_nodes(struct node_list *list)
{
    for (char *rest = list->text, *word; (word = strsep(&rest, " "));) {
        if (!*word)
            continue;
        list->nodes = must_grow(list->nodes, list->count, sizeof *list->nodes);
        if (!read_node(&list->nodes[list->count++], word))
            return "a node in its reply is not written as host|ip|port";
    }
    if (list->count == 0)
        return "it lists no nodes";
    qsort(list->nodes, list->count, sizeof *list->nodes, compare_nodes);
    return NULL;
}

static const char *add_text(struct node_list *list, struct slice piece)
{
    if (list->lines > LINES_MAX || list->text_size + piece.size > TEXT_SIZE_MAX)
        return "its reply is too long";
    if (memchr(piece.data, '\0', piece.size))
        return "its reply is not text";
    list->text = must(realloc(list->text, list->text_size + piece.size + 1));
    for (size_t i = 0; i < piece.size; i++)
        list->text[list->text_size++] = (char)tolower((unsigned char)piece.data[i]);
    list->text[list->text_size] = '\0';
    return NULL;
}

bool node_list_take_line(struct node_list *list, struct slice line)
{
    list->lines++;
    if (list->lines == 1) {
        if (!slice_starts_with(line, SLICE("CONFIG cluster ")))
            list->problem = "it does not answer `config get cluster` as ElastiCache does";
    } else if (list->lines == 2) {
        if (!slice_to_number(slice_trim(line), UINT64_MAX, &list->version))
            list->problem = "its reply has no version number";
    } else if (slice_equal(line, SLICE("END"))) {
        list->problem = read_nodes(list);
        return false;
    } else {
        list->problem = add_text(list, line);
    }
    return !list->problem;
}

void node_list_fini(struct node_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        address_fini(&list->nodes[i].address);
    free(list->nodes);
    free(list->text);
    *list = (struct node_list){0};
}
