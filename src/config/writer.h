/* Writes a tree as YAML that document_load reads back as the same tree. Any thread. */
#pragma once

#include "config/node.h"

/* `root` is a mapping, and no list in it holds a list. The caller frees the text. */
char *writer_format(const struct node *root);
