/* How `zones` may be written: a zone as a bare list, and no setting of the pool among the zones.
 * Any thread. */
#pragma once

#include "config/schema/setting.h"

/* Writes the shorthand out. Reports the pool's settings that have strayed into `zones`, and takes
 * them out of it. */
void zones_form_prepare(struct reader *reader, struct node *zones);
