/* Expands ${NAME} and ${NAME:-default} from the environment, and $${ to ${. Any thread. */
#pragma once

#include "config/yaml/report.h"

/* Text that expands to `text`. The caller frees it. */
char *variables_escape(const char *text);

/* What a variable holds is not expanded again. Returns text that the caller frees, or NULL after
 * reporting why. */
char *variables_expand(const char *text, struct report *report, struct position position);
/* As variables_expand, but an error quotes `text` only if it is no more than ${NAME}. */
char *variables_expand_secret(const char *text, struct report *report, struct position position);
