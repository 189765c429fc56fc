/* The part of `mcring check --connect` that tries etcd. It changes nothing there. It blocks. Main
 * thread only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct config;
struct version_query;

/* Prints a line for each endpoint, and what etcd holds of the cluster. `servers` have been asked,
 * and so have their addresses. Returns false, having said why, if an endpoint fails or a proxy with
 * this file could not join. */
bool cluster_check(const struct config *config, const struct version_query *servers, size_t count);
