/* The findings about a cluster. The control thread only. */
#pragma once

#include "admin/findings.h"

/* It also has later statuses list the members. */
void findings_judge_cluster(struct findings *findings, const struct status *status);
