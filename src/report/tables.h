/* Shares and plans as text for people. Any thread. */
#pragma once

#include <stdio.h>

#include "plan/plan.h"
#include "plan/shares.h"

void tables_write_shares(FILE *out, const struct shares *pools, size_t count);
void tables_write_plan(FILE *out, const struct plan *plan);
