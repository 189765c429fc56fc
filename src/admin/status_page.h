/* The page for people, which draws itself from /status.json. Any thread. */
#pragma once

#include <stdio.h>

struct status;

/* Writes status_page.html, which is the same for every status. */
void status_page_write(FILE *out, const struct status *status);
/* A Content-Security-Policy that allows the page's own style and script, and its polls, and nothing
 * else. The caller frees it. */
char *status_page_policy(void);
