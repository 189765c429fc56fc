/* A command's connection to the `control` socket of a running proxy. It blocks. Main thread only.
 */
#pragma once

#include <stdio.h>

#include "base/clock.h"
#include "cli/arguments.h"

/* For an answer that takes the proxy no time. */
#define CONTROL_LINK_PATIENCE (5 * SECOND)

struct control_link {
    const struct socket_address *control;
    const char *path;
    FILE *answer;
    char line[256]; /* the first of the latest answer */
};

/* Reads `control` from the file that -c or MCRING_CONFIG names. Returns EXIT_SUCCESS, or says what
 * is wrong and returns the status to exit with. */
int control_link_find(struct socket_address *control, const char *command,
                      const struct arguments *arguments);

/* Borrows `control`. Says why if it returns false. */
bool control_link_open(struct control_link *link, const struct socket_address *control);
void control_link_close(struct control_link *link);

/* Sends a line, and returns the first line of the answer, which is empty if there is none. The
 * caller reads the rest from `answer`. `patience` holds for each read. It connects again if
 * an upgrade has closed the connection. */
const char *control_link_ask(struct control_link *link, const char *request, int64_t patience);
/* Says why the answer was not the one expected. Call it straight after the read that failed. */
void control_link_explain(const struct control_link *link);
