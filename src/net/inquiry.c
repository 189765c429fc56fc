#include "net/inquiry.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "net/socket.h"
#include "protocol/login.h"
#include "protocol/metadump.h"

static void set_result(struct inquiry *inquiry, enum inquiry_result result, const char *problem)
{
    inquiry->result = result;
    (void)snprintf(inquiry->problem, sizeof inquiry->problem, "%s", problem);
}

static void hang_up(struct inquiry *inquiry)
{
    int socket = stream_detach(&inquiry->stream);
    if (socket >= 0 && inquiry->resets)
        socket_abort(socket);
    else if (socket >= 0)
        close(socket);
    evtimer_del(inquiry->timer);
}

static void end(struct inquiry *inquiry, enum inquiry_result result, const char *problem)
{
    set_result(inquiry, result, problem);
    inquiry->error = inquiry->stream.error;
    hang_up(inquiry);
    if (inquiry->on_end)
        inquiry->on_end(inquiry->context);
}

static void end_for_error(struct inquiry *inquiry)
{
    struct stream *stream = &inquiry->stream;
    int error = stream->error;
    bool is_closed =
        !stream_tls_problem(stream) && (!error || error == ECONNRESET || error == EPIPE);
    end(inquiry, is_closed ? INQUIRY_CLOSED : INQUIRY_FAILED,
        error ? stream_problem(stream) : "it closed the connection");
}

/* The request waits for the login's reply, since memcached refuses a dump in a pipeline. */
static bool take_line(struct inquiry *inquiry, struct slice line)
{
    if (!inquiry->awaits_login)
        return inquiry->on_line(inquiry->context, line);
    inquiry->awaits_login = false;
    if (!login_has_passed(line)) {
        inquiry->on_line(inquiry->context, line);
        return false;
    }
    stream_write(&inquiry->stream, slice_of(inquiry->request), SLICE(""));
    return true;
}

void inquiry_read(struct inquiry *inquiry)
{
    struct slice input;
    enum stream_read result = stream_read(&inquiry->stream, &input);
    if (result == STREAM_ENDED)
        end_for_error(inquiry);
    if (result != STREAM_MORE)
        return;
    size_t size = input.size;
    for (const char *feed;
         (feed = memchr(input.data, '\n', input.size)) || input.size >= METADUMP_LINE_MAX;) {
        struct slice line = feed ? slice_between(input.data, feed) : input;
        input = slice_after(input, line.size + (feed != NULL));
        if (feed && line.size > 0 && feed[-1] == '\r')
            line.size--;
        if (!take_line(inquiry, line)) {
            end(inquiry, INQUIRY_DONE, "");
            return;
        }
    }
    if (input.size < size)
        loop_set_timer(inquiry->timer, inquiry->patience);
    stream_keep(&inquiry->stream, input, 0);
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    inquiry_read(CONTAINER_OF(argument, struct inquiry, stream));
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct inquiry *inquiry = argument;
    if (stream_awaits_handshake(&inquiry->stream))
        end(inquiry, INQUIRY_FAILED, STREAM_HANDSHAKE_TIMEOUT);
    else
        end(inquiry, INQUIRY_SILENT, "it has stopped sending");
}

static void attend(struct task *task)
{
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, stream.task);
    struct stream *stream = &inquiry->stream;
    bool was_connecting = stream->sent == 0;
    stream_flush(stream);
    /* A server at its connection limit says so and closes, perhaps before the request is sent. */
    if (stream->error == EPIPE && !stream->tls)
        inquiry_read(inquiry);
    if (stream->error != 0)
        end_for_error(inquiry);
    else if (was_connecting && stream->sent > 0)
        loop_set_timer(inquiry->timer, inquiry->patience);
}

void inquiry_init(struct inquiry *inquiry, struct loop *loop)
{
    stream_init(&inquiry->stream, loop, PHASE_SERVERS, attend);
    inquiry->timer = must(evtimer_new(loop->base, on_timer, inquiry));
}

void inquiry_fini(struct inquiry *inquiry)
{
    hang_up(inquiry);
    event_free(inquiry->timer);
}

void inquiry_start(struct inquiry *inquiry, const struct socket_address *target,
                   const struct tls_profile *tls, const char *login)
{
    inquiry->result = INQUIRY_RUNNING;
    int socket = socket_connect(target);
    if (socket < 0) {
        stream_fail(&inquiry->stream, errno);
        return;
    }
    stream_open(&inquiry->stream, socket, tls, on_readable);
    inquiry->awaits_login = login != NULL;
    stream_write(&inquiry->stream, slice_of(login ? login : inquiry->request), SLICE(""));
    loop_set_timer(inquiry->timer, inquiry->patience);
}

enum inquiry_result inquiry_run(struct inquiry *inquiry, const struct socket_address *target,
                                const struct tls_profile *tls, const char *login)
{
    struct loop loop;
    if (!loop_init(&loop)) {
        set_result(inquiry, INQUIRY_FAILED, strerror(errno));
        return INQUIRY_FAILED;
    }
    inquiry_init(inquiry, &loop);
    inquiry_start(inquiry, target, tls, login);
    while (inquiry->result == INQUIRY_RUNNING)
        loop_turn(&loop);
    inquiry_fini(inquiry);
    loop_fini(&loop);
    if (inquiry->error == ECONNREFUSED)
        set_result(inquiry, INQUIRY_FAILED,
                   "the connection was refused or closed; is memcached running there?");
    return inquiry->result;
}
