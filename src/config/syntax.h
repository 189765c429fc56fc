/* Reads a file as one YAML document of a sane size, and explains why it is not one. Any thread. */
#pragma once

#include <yaml.h>

#include "config/report.h"

/* Limits on a file as written, and again with its aliases followed. */
#define SYNTAX_DEPTH_MAX 32
#define SYNTAX_VALUES_MAX 250000

/* On success the document has a root, and the caller deletes it. Otherwise reports why. */
bool syntax_load(yaml_document_t *document, const char *path, struct report *report);
struct position syntax_position(const char *path, yaml_mark_t mark);
