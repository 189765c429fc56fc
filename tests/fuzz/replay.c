/* replay TARGET CORPUS [DIRECTORY]: runs a target on each input of a corpus or, given a directory,
 * writes each to a file there. docs/testing.md has the form of a corpus. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "fuzz.h"

/* Takes one character or escape off `text`. */
static char take_byte(char **text)
{
    char *at = *text;
    *text += at[0] != '\\' ? 1 : at[1] != 'x' ? 2 : 4;
    if (at[0] != '\\')
        return at[0];
    if (at[1] == 'x') {
        CHECK(strspn(at + 2, "0123456789abcdef") >= 2);
        return (char)strtoul((char[]){at[2], at[3], '\0'}, NULL, 16);
    }
    CHECK(at[1] == 'r' || at[1] == '\\');
    return at[1] == 'r' ? '\r' : '\\';
}

static void add_line(struct bytes *input, char *line)
{
    while (*line && strcmp(line, "\\\n") != 0) {
        unsigned long count = 1;
        if (strncmp(line, "\\{", 2) == 0) {
            count = strtoul(line + 2, &line, 10);
            CHECK(line[0] == '}' && line[1]);
            line++;
        }
        for (char byte = take_byte(&line); count > 0; count--)
            bytes_add(input, (struct slice){&byte, 1});
    }
}

/* Returns the number of the input's first line, or 0 if none is left. */
static unsigned read_input(FILE *corpus, unsigned *lines_read, struct bytes *input)
{
    char *line = NULL;
    size_t capacity = 0;
    unsigned first = 0;
    input->size = 0;
    while (getline(&line, &capacity, corpus) > 0) {
        ++*lines_read;
        if (line[0] == '\n' && first != 0)
            break;
        if (line[0] == '\n' || line[0] == '#')
            continue;
        first = first ? first : *lines_read;
        add_line(input, line);
    }
    free(line);
    return first;
}

static void save(struct slice input, const char *directory, unsigned line)
{
    char *path = must_format("%s/line-%u", directory, line);
    FILE *file = fopen(path, "w");
    CHECK(file && fwrite(input.data, 1, input.size, file) == input.size && fclose(file) == 0);
    free(path);
}

int main(int count, char **arguments)
{
    CHECK(count == 3 || count == 4);
    fuzz_target *target = fuzz_find(arguments[1]);
    FILE *corpus = fopen(arguments[2], "r");
    CHECK(corpus);
    struct bytes input = {0};
    unsigned inputs = 0;
    for (unsigned lines_read = 0, line; (line = read_input(corpus, &lines_read, &input));
         inputs++) {
        struct slice exact = exact_new(bytes_all(&input));
        if (count == 4) {
            save(exact, arguments[3], line);
        } else {
            printf("%s:%u\n", arguments[2], line);
            fflush(stdout);
            target(exact);
        }
        exact_free(exact);
    }
    CHECK(inputs > 0);
    bytes_fini(&input);
    return fclose(corpus);
}
