/* Reads the command line and runs the command that it names. Main thread only. */
#pragma once

/* Returns the exit status. */
int cli_run(int argc, char **argv);
