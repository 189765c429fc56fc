/* One connection to the control socket, from its request to its answer. The control thread only. */
#pragma once

#include "base/list.h"

struct loop;
struct workers;

/* Takes `socket`. The viewer is in `viewers` until it frees itself. One too many is refused. */
void viewer_start(struct list *viewers, struct loop *loop, struct workers *workers, int socket);
/* Closes their connections. Each is freed once the workers have handed its samplers back. */
void viewers_close(struct list *viewers);
/* Only once the workers have ended. */
void viewers_free(struct list *viewers);
