/* Prints the document of status_fetch as the screen of `mcring status`. Main thread only. */
#pragma once

#include <jansson.h>

void status_print_screen(json_t *document);
