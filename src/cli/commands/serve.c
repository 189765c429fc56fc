/* `mcring` with no command: the proxy. */
#include "cli/command.h"
#include "control/control.h"

static int serve(const struct arguments *arguments)
{
    return control_run(&arguments->source, arguments->argv);
}

const struct command command_serve = {
    .usage = "Usage: mcring -c FILE\n"
             "       mcring -s A,B,C [-l ADDRESS]\n"
             "       mcring COMMAND ...\n"
             "\n"
             "A memcached proxy that spreads keys over servers by consistent hashing.\n"
             "It runs in the foreground and logs to standard error. SIGHUP reloads the file.\n"
             "SIGTERM and SIGINT answer the requests in flight, then exit.\n"
             "SIGUSR2 replaces it by the program now installed, and keeps the connections.\n",
    .options = OPTIONS_OF_SOURCE,
    .run = serve,
};
