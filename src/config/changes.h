/* Says in words how two configurations differ. Any thread. */
#pragma once

struct config;

/* One line for the log, such as "pool main: added 10.0.0.4:11211; limits.memory 256MB -> 1GB".
 * Long lists are cut to a count. NULL if nothing differs. The caller frees it. */
char *config_changes(const struct config *before, const struct config *after);
