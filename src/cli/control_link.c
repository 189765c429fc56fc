#include "cli/control_link.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "cli/command.h"

static void explain_no_control(const struct config_source *source)
{
    struct config *config = command_load_config(source);
    if (config)
        command_complain("%s has no `control` setting; add `control: ./control.sock` "
                         "(under systemd, /run/mcring/control.sock; in a container, "
                         "/dev/shm/mcring.sock), and send the proxy SIGHUP",
                         source->path);
    else
        command_complain("cannot find the proxy, as no `control` can be read from %s",
                         source->path);
    config_free(config);
}

int control_link_find(struct socket_address *control, const char *command,
                      const struct arguments *arguments)
{
    const char *given = arguments->options[OPTION_CONFIG];
    struct config_source source = {.path = given ? given : getenv("MCRING_CONFIG")};
    if (!source.path || !*source.path) {
        command_complain("%s needs the proxy's file, for its `control` setting; give -c FILE",
                         command);
        return EXIT_USAGE;
    }
    /* The rest may need the service's variables, or files that only the service can read. */
    *control = config_peek_control(source.path);
    if (control->size > 0)
        return EXIT_SUCCESS;
    explain_no_control(&source);
    return EXIT_FAILURE;
}

static void explain_no_connection(const char *path, int error)
{
    if (error == ENOENT || error == ECONNREFUSED)
        command_complain("no proxy is listening on %s; start mcring with this file, or send it "
                         "SIGHUP if `control` is new",
                         path);
    else if (error == EACCES)
        command_complain("no permission to use %s; run this as the proxy's user, or as root", path);
    else
        command_complain("cannot connect to %s: %s", path, strerror(error));
}

/* Returns NULL, with errno set, on failure. */
static FILE *dial(const struct socket_address *control)
{
    struct timeval limit = clock_timeval(CONTROL_LINK_PATIENCE);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection >= 0 &&
        setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
        connect(connection, &control->any, control->size) == 0)
        return must(fdopen(connection, "r"));
    int error = errno;
    if (connection >= 0)
        close(connection);
    errno = error;
    return NULL;
}

bool control_link_open(struct control_link *link, const struct socket_address *control)
{
    *link = (struct control_link){.control = *control};
    link->answer = dial(control);
    if (!link->answer)
        explain_no_connection(control->local.sun_path, errno);
    return link->answer != NULL;
}

int control_link_reach(struct control_link *link, const char *command,
                       const struct arguments *arguments)
{
    struct socket_address control;
    int result = control_link_find(&control, command, arguments);
    if (result != EXIT_SUCCESS)
        return result;
    return control_link_open(link, &control) ? EXIT_SUCCESS : EXIT_FAILURE;
}

void control_link_close(struct control_link *link)
{
    (void)fclose(link->answer);
}

bool control_link_read_line(struct control_link *link)
{
    /* A read that has a time limit fails when the process is stopped and continued. */
    const char *line;
    while (!(line = fgets(link->line, sizeof link->line, link->answer)) && ferror(link->answer) &&
           errno == EINTR)
        clearerr(link->answer);
    link->line[line ? strcspn(line, "\r\n") : 0] = '\0';
    return line != NULL;
}

/* Returns false if the proxy has closed the connection. */
static bool ask(struct control_link *link, const char *request, int64_t patience)
{
    int connection = fileno(link->answer);
    struct timeval limit = clock_timeval(patience);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    /* If this fails, there is a refusal or the end to read. */
    char *line = must_format("%s\n", request);
    send(connection, line, strlen(line), MSG_NOSIGNAL);
    free(line);
    return control_link_read_line(link) || (ferror(link->answer) && errno == EAGAIN);
}

const char *control_link_ask(struct control_link *link, const char *request, int64_t patience)
{
    FILE *again = ask(link, request, patience) ? NULL : dial(&link->control);
    if (again) {
        control_link_close(link);
        link->answer = again;
        ask(link, request, patience);
    }
    return link->line;
}

void control_link_explain(const struct control_link *link)
{
    const char *path = link->control.local.sun_path;
    if (slice_starts_with(slice_of(link->line), SLICE(CONTROL_SOCKET_REFUSAL)))
        command_complain("the proxy refused: %s", link->line + strlen(CONTROL_SOCKET_REFUSAL));
    else if (ferror(link->answer) && errno == EAGAIN)
        command_complain("the proxy on %s does not answer", path);
    else if (ferror(link->answer) || feof(link->answer))
        command_complain("the proxy closed %s; it has stopped, or a reload changed `control`",
                         path);
    else
        command_complain("%s is not mcring's control socket; correct `control`", path);
}
