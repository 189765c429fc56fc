/* A command's connection to the `control` socket of a running proxy. It blocks. Main thread only.
 */
#pragma once

#include <stdio.h>

#include "base/clock.h"
#include "base/socket_address.h"
#include "cli/arguments.h"

/* For an answer that takes the proxy no time. */
#define CONTROL_LINK_PATIENCE (5 * SECOND)

struct control_link {
    struct socket_address control;
    FILE *answer;
    char line[256]; /* the latest that was read, without its end */
};

/* Reads `control` from the file that -c or MCRING_CONFIG names. Returns EXIT_SUCCESS, or says what
 * is wrong and returns the status to exit with. */
int control_link_find(struct socket_address *control, const char *command,
                      const struct arguments *arguments);

/* Says why if it returns false. */
bool control_link_open(struct control_link *link, const struct socket_address *control);
/* Finds the proxy and opens the link. Returns as control_link_find does. */
int control_link_reach(struct control_link *link, const char *command,
                       const struct arguments *arguments);
void control_link_close(struct control_link *link);

/* Sends a line, and returns the first line of the answer, which is empty if there is none. The
 * caller reads the rest from `answer`. `patience` holds for each read. It connects again if
 * an upgrade has closed the connection. */
const char *control_link_ask(struct control_link *link, const char *request, int64_t patience);
/* Reads the next line of the answer into `line`. Returns false if there is none. */
bool control_link_read_line(struct control_link *link);
/* Says why the answer was not the one expected. Call it straight after the read that failed. */
void control_link_explain(const struct control_link *link);
