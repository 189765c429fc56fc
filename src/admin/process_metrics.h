/* The `process_` metrics, as Prometheus's client libraries name them. Any thread. */
#pragma once

#include <stdio.h>
#include <time.h>

/* Leaves out those that /proc cannot tell. */
void process_metrics_write(FILE *out, time_t started);
