#include "cli/top/fetch.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "cli/command.h"

/* Beyond the time that the sample takes. */
#define PATIENCE (5 * SECOND)
#define WORKERS_MAX 1024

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

static FILE *ask(const struct socket_address *control, int64_t duration)
{
    struct timeval limit = clock_timeval(duration + PATIENCE);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connection < 0 || connect(connection, &control->any, control->size) != 0) {
        explain_no_connection(control->local.sun_path, errno);
        if (connection >= 0)
            close(connection);
        return NULL;
    }
    /* If this fails, there is a refusal to read. */
    char *request = must_format(CONTROL_SOCKET_REQUEST "%d\n", (int)(duration / MILLISECOND));
    send(connection, request, strlen(request), MSG_NOSIGNAL);
    free(request);
    return must(fdopen(connection, "r"));
}

static bool read_picks(FILE *answer, struct picks *picks)
{
    if (fread(picks, offsetof(struct picks, all), 1, answer) != 1 ||
        picks->count > SAMPLER_PICKS_MAX ||
        fread(picks->all, sizeof(struct pick), picks->count, answer) != picks->count)
        return false;
    for (size_t i = 0; i < picks->count; i++) {
        if (picks->all[i].key_size > KEY_SIZE_MAX)
            return false;
    }
    return true;
}

/* `line` is the answer's first. */
static struct picks *read_workers(FILE *answer, struct slice line, size_t *count)
{
    struct slice start = SLICE(CONTROL_SOCKET_ANSWER);
    uint64_t workers;
    if (!slice_starts_with(line, start) ||
        !slice_to_number(slice_after(line, start.size), WORKERS_MAX, &workers))
        return NULL;
    struct picks *all = must_calloc(workers, sizeof *all);
    for (*count = 0; *count < workers; ++*count) {
        if (!read_picks(answer, &all[*count])) {
            free(all);
            return NULL;
        }
    }
    return all;
}

static void explain_no_answer(FILE *answer, const char *line, const char *path)
{
    if (slice_starts_with(slice_of(line), SLICE(CONTROL_SOCKET_REFUSAL)))
        command_complain("the proxy refused: %s", line + strlen(CONTROL_SOCKET_REFUSAL));
    else if (ferror(answer) && errno == EAGAIN)
        command_complain("the proxy on %s does not answer", path);
    else if (ferror(answer) || feof(answer))
        command_complain("the proxy closed %s; it has stopped, or a reload changed `control`",
                         path);
    else
        command_complain("%s is not mcring's control socket; correct `control`", path);
}

struct picks *top_fetch(const struct socket_address *control, int64_t duration, size_t *count)
{
    FILE *answer = ask(control, duration);
    if (!answer)
        return NULL;
    char line[256];
    if (!fgets(line, sizeof line, answer))
        line[0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    struct picks *all = read_workers(answer, slice_of(line), count);
    if (!all)
        explain_no_answer(answer, line, control->local.sun_path);
    (void)fclose(answer);
    return all;
}
