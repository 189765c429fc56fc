#include "config/yaml/syntax.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/slice.h"

#define FILE_SIZE_MAX ((size_t)4 * 1024 * 1024)
#define READ_SIZE ((size_t)32 * 1024)
#define ANCHORS_MAX 1000
#define LINE_SIZE_MAX 1000 /* of what is searched for a remedy */

struct file {
    const char *path;
    enum syntax_dialect dialect;
    struct report *report;
    char *text; /* with a NUL after it */
    size_t size;
};

struct position syntax_position(const char *path, yaml_mark_t mark)
{
    return (struct position){path, (unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

static bool refuse_file(const struct file *file, const char *problem)
{
    report_error(file->report, (struct position){.origin = file->path}, "%s", problem);
    return false;
}

static bool refuse_unreadable(const struct file *file)
{
    report_error(file->report, (struct position){.origin = file->path},
                 "cannot read the file: %m; check the path and its permissions");
    return false;
}

static bool read_contents(struct file *file, int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return refuse_unreadable(file);
    if (S_ISDIR(status.st_mode))
        return refuse_file(file, "this is a directory; name the configuration file in it");
    if (!S_ISREG(status.st_mode))
        return refuse_file(file, "this is a pipe or a device, which a reload could not read "
                                 "again; save the configuration in a regular file");

    ssize_t count;
    do {
        file->text = must(realloc(file->text, file->size + READ_SIZE));
        count = read(descriptor, file->text + file->size, READ_SIZE);
        file->size += count > 0 ? (size_t)count : 0;
    } while (count > 0 && file->size <= FILE_SIZE_MAX);
    if (count < 0)
        return refuse_unreadable(file);
    if (file->size > FILE_SIZE_MAX)
        return refuse_file(file, "the file is larger than 4MB; check that it is a configuration");
    file->text = must(realloc(file->text, file->size + 1));
    file->text[file->size] = '\0';
    return true;
}

static bool read_file(struct file *file)
{
    /* Opening a FIFO would otherwise wait for a writer. */
    int descriptor = open(file->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0)
        return refuse_unreadable(file);
    bool done = read_contents(file, descriptor);
    close(descriptor);
    return done;
}

static const char *next_line(const char *line)
{
    line += strcspn(line, "\r\n");
    return line + (strncmp(line, "\r\n", 2) == 0 ? 2 : *line != '\0');
}

/* YAML allows tabs on a line that is blank or a comment, and libyaml does not. */
static void untab_blank_lines(char *text)
{
    for (char *line = text; *line; line += next_line(line) - line) {
        size_t indent = strspn(line, " \t");
        if (strchr("#\r\n", line[indent]))
            memset(line, ' ', indent);
    }
}

/* Joining two files leaves one in the middle, where libyaml reads it as part of a key. */
static bool check_byte_order_marks(const struct file *file)
{
    struct position position = {file->path, 2, 1};
    for (const char *line = next_line(file->text); *line; line = next_line(line), position.line++) {
        if (strncmp(line, "\ufeff", strlen("\ufeff")) == 0) {
            report_error(file->report, position,
                         "this line starts with an invisible byte order mark (BOM); remove it");
            return false;
        }
    }
    return true;
}

/* libyaml names the rule that broke. The look of the line says more about what to do. */
static const char *remedy_for_line(const char *start)
{
    static const struct {
        const char *pattern;
        const char *remedy;
    } remedies[] = {
        {"```*", "remove the ``` lines, which are Markdown"},
        {"*\t*", "replace the tabs with spaces"},
        {"*\u00a0*", "replace the non-breaking spaces with plain ones"},
        {"*[[{]*${*", "inside [ ] or { }, put a value with ${...} in quotes"},
        {"*[!\"']\\[::*", "put an IPv6 address in quotes, as in \"[::1]:11211\""},
        {"*[!\"']\\[*:*]:*", "put an IPv6 address in quotes, as in \"[::1]:11211\""},
        {"-[!- ]*", "put a space after the '-'"},
        {"*[0-9]: [0-9]*", "remove the space before the port"},
        {"*: *:", "put a value that ends in ':' in quotes"},
        {"*: *:[],}]*", "put a value that ends in ':' in quotes"},
        {"*[-:] [*]*", "define the anchor first, or put a value that starts with '*' in quotes"},
        {"*[-:] [@%`]*", "put a value that starts with a symbol in quotes"},
    };
    start += strspn(start, " ");
    char *line = must(strndup(start, MIN(strcspn(start, "#\r\n"), LINE_SIZE_MAX)));
    size_t match = 0;
    while (match < COUNT_OF(remedies) && fnmatch(remedies[match].pattern, line, 0) != 0)
        match++;
    free(line);
    return match < COUNT_OF(remedies) ? remedies[match].remedy : NULL;
}

static const char *find_line(const struct file *file, size_t index)
{
    const char *line = file->text;
    for (size_t skipped = 0; skipped < index; skipped++)
        line = next_line(line);
    return line;
}

/* True for an item of a list that is only text, with a key indented under it. */
static bool has_key_under_text(const char *line)
{
    const char *next = next_line(line);
    size_t indent = strspn(line, " ");
    return strncmp(line + indent, "- ", 2) == 0 && strspn(next, " ") > indent &&
           !memmem(line, strcspn(line, "#\r\n"), ": ", 2) &&
           memmem(next, strcspn(next, "#\r\n"), ": ", 2);
}

/* A mistake often shows only on a later line than its own. */
static const char *choose_remedy(const struct file *file, const yaml_parser_t *parser)
{
    size_t last = parser->problem_mark.line;
    const size_t suspects[] = {last, last > 0 ? last - 1 : 0,
                               parser->context ? parser->context_mark.line : last};
    for (size_t i = 0; i < COUNT_OF(suspects); i++) {
        const char *remedy = remedy_for_line(find_line(file, suspects[i]));
        if (remedy)
            return remedy;
    }
    if (file->dialect == SYNTAX_MCRING && last > 0 && has_key_under_text(find_line(file, last - 1)))
        return "an entry with settings needs a key for its address, so write the line above as "
               "- address: HOST:PORT";
    return "check the indentation, brackets and quotes, and the space after each ':' and '-'";
}

/* For a bad byte, libyaml gives only an offset. */
static struct position position_of_offset(const struct file *file, size_t offset)
{
    struct position position = {file->path, 1, 1};
    for (size_t i = 0; i < offset && i < file->size; i++) {
        position.line += file->text[i] == '\n';
        position.column = file->text[i] == '\n' ? 1 : position.column + 1;
    }
    return position;
}

static bool refuse_syntax(const struct file *file, const yaml_parser_t *parser)
{
    /* libyaml sets no error for some of its failed allocations. */
    if (parser->error == YAML_MEMORY_ERROR || parser->error == YAML_NO_ERROR)
        return refuse_file(file, "out of memory while reading the file; free some and try again");
    if (parser->error == YAML_READER_ERROR) {
        report_error(file->report, position_of_offset(file, parser->problem_offset),
                     "this is not UTF-8 text (%s); save the file as UTF-8", parser->problem);
        return false;
    }
    bool began_earlier = parser->context && parser->context_mark.line < parser->problem_mark.line;
    char *context = began_earlier ? must_format(" %s from line %zu", parser->context,
                                                parser->context_mark.line + 1)
                                  : NULL;
    report_error(file->report, syntax_position(file->path, parser->problem_mark),
                 "invalid YAML: %s%s; %s", parser->problem, context ? context : "",
                 choose_remedy(file, parser));
    free(context);
    return false;
}

struct shape {
    size_t documents;
    size_t depth;
    size_t values;
    size_t anchors;
};

/* Returns NULL or a problem. */
static const char *measure_event(struct shape *shape, const yaml_event_t *event)
{
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool opens_list = event->type == YAML_SEQUENCE_START_EVENT;
    bool opens_mapping = event->type == YAML_MAPPING_START_EVENT;
    shape->documents += event->type == YAML_DOCUMENT_START_EVENT;
    shape->depth += opens_list || opens_mapping;
    shape->depth -= event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT;
    shape->values += is_scalar || opens_list || opens_mapping || event->type == YAML_ALIAS_EVENT;
    shape->anchors += (is_scalar && event->data.scalar.anchor) ||
                      (opens_list && event->data.sequence_start.anchor) ||
                      (opens_mapping && event->data.mapping_start.anchor);
    if (shape->documents > 1)
        return "a second YAML document starts here; keep one, and remove the '---'";
    if (shape->depth > SYNTAX_DEPTH_MAX)
        return "values are nested more than 32 deep; check the brackets and the indentation";
    if (shape->values > SYNTAX_VALUES_MAX)
        return "the file has more than 250000 keys and values; shorten its lists";
    if (shape->anchors > ANCHORS_MAX)
        return "the file has more than 1000 anchors; remove some";
    return NULL;
}

/* The tree drops such spaces, and twemproxy would make them part of a name or a tag. */
static bool is_padded(const yaml_event_t *scalar)
{
    const yaml_char_t *text = scalar->data.scalar.value;
    size_t size = scalar->data.scalar.length;
    return size > 0 && (isspace(text[0]) || isspace(text[size - 1]));
}

/* Returns NULL or a problem. An alias needs no check, as its anchor comes first. */
static const char *check_for_twemproxy(const struct shape *shape, const yaml_event_t *event)
{
    yaml_event_type_t type = event->type;
    if ((type == YAML_DOCUMENT_START_EVENT && !event->data.document_start.implicit) ||
        (type == YAML_DOCUMENT_END_EVENT && !event->data.document_end.implicit))
        return "twemproxy refuses the marks '---' and '...'; remove this line";
    if ((type == YAML_SEQUENCE_START_EVENT &&
         event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE) ||
        (type == YAML_MAPPING_START_EVENT &&
         event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE))
        return "twemproxy refuses [ ] and { } outside quotes; quote a hash_tag, and give each "
               "server or directive its own line";
    if (shape->anchors > 0 || (type == YAML_SCALAR_EVENT && event->data.scalar.tag))
        return "twemproxy refuses YAML's anchors and tags; write each value out";
    if (type == YAML_SCALAR_EVENT && is_padded(event))
        return "twemproxy reads the space at an end of this text as part of it; remove it";
    return NULL;
}

/* A first pass, because the time that libyaml takes to load grows with the square of the depth and
 * of the number of anchors. */
static bool check_shape(const struct file *file, yaml_parser_t *parser)
{
    struct shape shape = {0};
    for (bool ended = false; !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return refuse_syntax(file, parser);
        const char *problem = measure_event(&shape, &event);
        struct position position = syntax_position(file->path, event.start_mark);
        /* Loading goes on after this one, to learn what kind of file it is. */
        bool is_strict = file->dialect == SYNTAX_TWEMPROXY && !file->report->failed;
        const char *refusal = is_strict ? check_for_twemproxy(&shape, &event) : NULL;
        if (refusal)
            report_error(file->report, position, "%s", refusal);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (problem) {
            report_error(file->report, position, "%s", problem);
            return false;
        }
    }
    if (shape.documents == 0)
        report_error(file->report, (struct position){file->path, 1, 1},
                     "the file is empty; it needs at least one pool with its servers");
    return shape.documents > 0;
}

static void start_parser(yaml_parser_t *parser, const struct file *file)
{
    must(yaml_parser_initialize(parser) ? parser : NULL);
    yaml_parser_set_input_string(parser, (const unsigned char *)file->text, file->size);
}

bool syntax_load(yaml_document_t *document, const char *path, enum syntax_dialect dialect,
                 struct report *report)
{
    struct file file = {.path = path, .dialect = dialect, .report = report};
    yaml_parser_t parser;
    bool valid = read_file(&file) && check_byte_order_marks(&file);
    if (valid) {
        if (dialect == SYNTAX_MCRING)
            untab_blank_lines(file.text);
        start_parser(&parser, &file);
        valid = check_shape(&file, &parser);
        yaml_parser_delete(&parser);
    }
    if (valid) {
        start_parser(&parser, &file);
        valid = yaml_parser_load(&parser, document) || refuse_syntax(&file, &parser);
        yaml_parser_delete(&parser);
    }
    free(file.text);
    return valid;
}
