/* Writes a tree as YAML that document_load reads back as the same tree. Any thread. */
#pragma once

#include <stdio.h>

#include "config/yaml/node.h"

/* `root` is a mapping, and no list in it holds a list. The caller frees the text. */
char *writer_format(const struct node *root);

/* Writes UTF-8 text on one line, in quotes if it needs them. A `${` is left as it is. */
void writer_write_scalar(FILE *out, const char *text);
