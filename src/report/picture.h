/* Shares and plans as one <svg> element, which is a whole file and may also go inline in a page.
 * A failure shows in ferror(out). Any thread. */
#pragma once

#include <stdio.h>

#include "plan/plan.h"
#include "plan/shares.h"

void picture_write_shares(FILE *out, const struct shares *pools, size_t count);
void picture_write_plan(FILE *out, const struct plan *plan);
