/* The running proxy: starts the workers and becomes the control thread. */
#pragma once

struct config_source;

/* Serves until SIGTERM or SIGINT. Logs its own errors. Returns the exit status. */
int control_run(const struct config_source *source, char **argv);
