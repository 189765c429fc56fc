/* What `ring` and `plan` share. Main thread only. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "cli/command.h"
#include "plan/shares.h"

/* These say on standard error why they fail, and then return NULL or false. */
struct ring_set *preview_load(const struct config_source *source);
FILE *preview_open_picture(const struct arguments *arguments); /* the one named by --svg */
bool preview_close_picture(FILE *picture, const char *path);

/* Warns if one server gets nearly every key. */
void preview_check_balance(const struct shares *shares);
