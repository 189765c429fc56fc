/* A status in Prometheus's text format. Any thread. */
#pragma once

#include <stdio.h>

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct status;

void metrics_write(FILE *out, const struct status *status);
