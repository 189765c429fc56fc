/* What the control thread asks servers. The real code sends its requests, and the input holds the
 * replies, with \xff between one and the next. A $ stands for the key that was asked for. */
#pragma once

#include "fuzz.h"

fuzz_target asked_stamp, asked_join, asked_order, asked_notice, asked_room;
