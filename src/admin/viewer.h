/* One `mcring top`: has the workers take a sample, and sends it. The control thread only. */
#pragma once

#include <stdint.h>

#include "base/list.h"

struct loop;
struct workers;

/* Takes `socket`, whose request has been read. The viewer is in `viewers` until it frees itself. */
void viewer_start(struct list *viewers, struct loop *loop, struct workers *workers, int socket,
                  int64_t duration, bool names_clients);
/* Closes their connections. Each is freed once the workers have handed its samplers back. */
void viewers_close(struct list *viewers);
/* Only once the workers have ended. */
void viewers_free(struct list *viewers);
