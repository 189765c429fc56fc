/* What the benchmark's programs share. A failure ends the program with a message. Main thread. */
#pragma once

#include <stdint.h>

#define EXIT_USAGE 2
/* How long a peer may neither read nor answer. */
#define PATIENCE_SECONDS 10

/* The argument called `name`, which must be from 1 to `max`. */
uint64_t tool_number(const char *name, const char *text, uint64_t max);

/* Blocking sockets on 127.0.0.1, with TCP_NODELAY. Those that a listener accepts have it too. */
int tool_connect(uint16_t port);
int tool_listen(uint16_t port);
