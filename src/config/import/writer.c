/* libyaml's emitter writes no comments, so it is used only to quote. */
#include "config/import/writer.h"

#include <ctype.h>
#include <stdio.h>
#include <yaml.h>

#include "base/alloc.h"
#include "config/yaml/variables.h"

#define INDENT 2

/* False for what any YAML reader might take for something else, such as 0660, 12:30 or no. */
static bool can_be_plain(const char *text)
{
    static const char *const words[] = {"null", "true", "false", "yes", "no",
                                        "on",   "off",  "y",     "n"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0)
            return false;
    }
    const char *end = text;
    while (isalnum((unsigned char)*end) || (*end && strchr("_-./:", *end)))
        end++;
    if (*end || end == text || end[-1] == ':')
        return false;
    const char *unit = text + strspn(text, "0123456789");
    bool is_amount = unit > text && *text != '0' && unit[strspn(unit, "hms")] == '\0';
    bool is_ipv4 = unit > text && strchr(text, '.') != strrchr(text, '.');
    return isalpha((unsigned char)*text) || *text == '/' || is_amount || is_ipv4;
}

static void write_quoted(FILE *out, const char *text)
{
    /* The longest escape takes four bytes for one. */
    size_t room = 4 * strlen(text) + sizeof "\"\"\n";
    size_t size = 0;
    unsigned char *quoted = must(malloc(room));
    yaml_emitter_t emitter;
    yaml_document_t document;
    must(yaml_emitter_initialize(&emitter) ? quoted : NULL);
    yaml_emitter_set_output_string(&emitter, quoted, room, &size);
    yaml_emitter_set_width(&emitter, -1);
    yaml_emitter_set_unicode(&emitter, true);
    bool done = yaml_document_initialize(&document, NULL, NULL, NULL, true, true) &&
                yaml_document_add_scalar(&document, NULL, (const yaml_char_t *)text, -1,
                                         YAML_DOUBLE_QUOTED_SCALAR_STYLE) &&
                yaml_emitter_dump(&emitter, &document);
    fwrite(must(done ? quoted : NULL), 1, size - strlen("\n"), out);
    yaml_emitter_delete(&emitter);
    free(quoted);
}

void writer_write_scalar(FILE *out, const char *text)
{
    if (can_be_plain(text))
        fputs(text, out);
    else
        write_quoted(out, text);
}

static void write_value(FILE *out, const struct node *node)
{
    char *escaped = variables_escape(node->text);
    writer_write_scalar(out, escaped);
    free(escaped);
}

/* An item of a list takes one line. */
static void write_item(FILE *out, const struct node *item)
{
    if (item->kind == NODE_TEXT) {
        write_value(out, item);
        return;
    }
    for (size_t i = 0; i < item->count; i++) {
        char *escaped = variables_escape(item->children[i].text);
        fprintf(out, "%s%s: ", i == 0 ? "{" : ", ", item->children[i].key);
        /* Between braces, older readers end plain text at a ':'. */
        (strchr(escaped, ':') ? write_quoted : writer_write_scalar)(out, escaped);
        free(escaped);
    }
    fputc('}', out);
}

static void write_remark(FILE *out, const char *remark, int indent)
{
    for (const char *line = remark; line && *line; line += strspn(line, "\n")) {
        int size = (int)strcspn(line, "\n");
        fprintf(out, "%*s# %.*s\n", indent, "", size, line);
        line += size;
    }
}

static void write_children(FILE *out, const struct node *parent, int indent)
{
    for (size_t i = 0; i < parent->count; i++) {
        const struct node *child = &parent->children[i];
        if (parent->kind == NODE_MAPPING && (indent == 0 || (indent == INDENT && i > 0)))
            fputc('\n', out);
        write_remark(out, child->remark, indent);
        fprintf(out, "%*s", indent, "");
        if (parent->kind == NODE_LIST) {
            fputs("- ", out);
            write_item(out, child);
        } else {
            writer_write_scalar(out, child->key);
            fputs(child->kind == NODE_TEXT ? ": " : ":", out);
            if (child->kind == NODE_TEXT)
                write_value(out, child);
        }
        fputc('\n', out);
        if (parent->kind == NODE_MAPPING)
            write_children(out, child, indent + INDENT);
    }
}

char *writer_format(const struct node *root)
{
    char *text = NULL;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    write_remark(out, root->remark, 0);
    write_children(out, root, 0);
    fclose(out);
    return text;
}
