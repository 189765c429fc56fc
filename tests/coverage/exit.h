/* Comes first in each file of a coverage build. The counts are written by exit, which _Exit
 * passes by. */
#pragma once

#include <gcov.h>
#include <stdlib.h>

#define _Exit(status) (__gcov_dump(), _Exit(status))
