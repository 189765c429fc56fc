/* The part of `mcring status` that shows a cluster. Main thread only. */
#pragma once

#include <jansson.h>

/* `cluster` is that field of the status. Prints nothing unless it is an object. */
void status_print_cluster(const json_t *cluster);
