/* Reads a file as one YAML document of a sane size, and explains why it is not one. Any thread. */
#pragma once

#include <yaml.h>

#include "config/yaml/report.h"

/* Limits on a file as written, and again with its aliases followed. */
#define SYNTAX_DEPTH_MAX 32
#define SYNTAX_VALUES_MAX 250000

enum syntax_dialect {
    SYNTAX_MCRING,
    SYNTAX_TWEMPROXY, /* only indented mappings and lists of text, and no variables */
};

/* On success the document has a root, and the caller deletes it. Otherwise reports why. What
 * only the dialect forbids is an error that still gives a document. */
bool syntax_load(yaml_document_t *document, const char *path, enum syntax_dialect dialect,
                 struct report *report);
struct position syntax_position(const char *path, yaml_mark_t mark);
