/* Writes what a search found to standard output, all of it valid YAML. Main thread only. */
#pragma once

#include "cli/detect/search.h"

/* A table of the best matches, as comments. */
void detect_print_matches(const struct search *search);
/* What match_own_share found, as a comment. */
void detect_print_own_share(double share, const struct sample *sample);
/* A whole configuration file. `listen` may be NULL. */
void detect_print_config(const struct match *match, const struct sample *sample,
                         const char *listen);
