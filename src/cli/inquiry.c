#include "cli/inquiry.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/socket.h"
#include "net/stream.h"
#include "protocol/metadump.h"

struct run {
    const struct inquiry *inquiry;
    struct stream stream;
    struct event *timer;
    bool has_ended;
    enum inquiry_result result;
    char *problem;
};

static void end(struct run *run, enum inquiry_result result)
{
    if (!run->has_ended)
        run->result = result;
    run->has_ended = true;
}

static void end_for_error(struct run *run, int error)
{
    const char *problem = stream_tls_problem(&run->stream);
    if (!problem && (error == 0 || error == ECONNRESET || error == EPIPE))
        end(run, INQUIRY_CLOSED);
    if (run->has_ended)
        return;
    if (!problem && error == ECONNREFUSED)
        problem = "the connection was refused or closed; is memcached running there?";
    run->problem = must(strdup(problem ? problem : strerror(error)));
    end(run, INQUIRY_FAILED);
}

static void take_line(struct run *run, struct slice bytes)
{
    char *line = must(strndup(bytes.data, bytes.size));
    line[strcspn(line, "\r\n")] = '\0';
    if (!run->inquiry->on_line(run->inquiry->context, line))
        end(run, INQUIRY_DONE);
    free(line);
    loop_set_timer(run->timer, run->inquiry->patience);
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct run *run = CONTAINER_OF(argument, struct run, stream);
    struct slice input;
    enum stream_read result = stream_read(&run->stream, &input);
    if (result == STREAM_ENDED)
        end_for_error(run, run->stream.error);
    if (result != STREAM_MORE)
        return;
    while (!run->has_ended) {
        const char *feed = memchr(input.data, '\n', input.size);
        if (!feed && input.size < METADUMP_LINE_MAX)
            break;
        size_t size = feed ? (size_t)(feed + 1 - input.data) : input.size;
        take_line(run, (struct slice){input.data, size});
        input = slice_after(input, size);
    }
    stream_keep(&run->stream, input, 0);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct run *run = argument;
    if (run->has_ended)
        return;
    if (stream_awaits_handshake(&run->stream))
        run->problem = must(strdup(STREAM_HANDSHAKE_TIMEOUT));
    end(run, run->problem ? INQUIRY_FAILED : INQUIRY_SILENT);
}

static void attend(struct task *task)
{
    struct run *run = CONTAINER_OF(task, struct run, stream.task);
    bool was_connecting = run->stream.sent == 0;
    stream_flush(&run->stream);
    /* A server at its connection limit says so and closes, perhaps before the request is sent. */
    if (run->stream.error == EPIPE && !run->inquiry->tls)
        on_readable(run->stream.socket, EV_READ, &run->stream);
    if (run->stream.error != 0)
        end_for_error(run, run->stream.error);
    else if (was_connecting && run->stream.sent > 0)
        loop_set_timer(run->timer, run->inquiry->patience);
}

static void converse(struct run *run, struct loop *loop, int socket)
{
    stream_open(&run->stream, socket, run->inquiry->tls, on_readable);
    stream_write(&run->stream, slice_of(run->inquiry->request), SLICE(""));
    run->timer = must(evtimer_new(loop->base, on_timer, run));
    loop_set_timer(run->timer, run->inquiry->patience);
    while (!run->has_ended)
        loop_turn(loop);
    event_free(run->timer);
    close(stream_detach(&run->stream));
}

enum inquiry_result inquiry_run(const struct inquiry *inquiry, char **problem)
{
    struct loop loop;
    if (!loop_init(&loop)) {
        *problem = must(strdup(strerror(errno)));
        return INQUIRY_FAILED;
    }
    struct run run = {.inquiry = inquiry};
    stream_init(&run.stream, &loop, PHASE_SERVERS, attend);
    int socket = socket_connect(inquiry->target);
    if (socket < 0)
        end_for_error(&run, errno);
    else
        converse(&run, &loop, socket);
    loop_fini(&loop);
    *problem = run.problem;
    return run.result;
}
