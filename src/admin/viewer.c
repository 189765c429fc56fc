#include "admin/viewer.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "client/sampler.h"
#include "net/loop.h"
#include "worker/workers.h"

#define VIEWERS_MAX 4
#define REQUEST_SIZE_MAX 64
/* To send the request, and again to take the answer. */
#define PATIENCE (2 * SECOND)

enum stage {
    STAGE_ASKING,
    STAGE_SAMPLING,
    STAGE_COLLECTING, /* the workers have been told to stop */
    STAGE_ANSWERING,
};

struct viewer {
    struct list link;
    struct workers *workers;
    struct bufferevent *connection; /* NULL once it is closed */
    struct event *timer;            /* ends the stage */
    enum stage stage;
    struct sampler **samplers; /* the workers', in their order */
    unsigned sampler_count;
    unsigned awaited;
};

static void disconnect(struct viewer *viewer)
{
    if (!viewer->connection)
        return;
    int socket = bufferevent_getfd(viewer->connection);
    bufferevent_disable(viewer->connection, EV_READ | EV_WRITE);
    bufferevent_free(viewer->connection);
    close(socket);
    viewer->connection = NULL;
}

static void viewer_free(struct viewer *viewer)
{
    disconnect(viewer);
    for (unsigned i = 0; i < viewer->sampler_count; i++)
        sampler_free(viewer->samplers[i]);
    list_remove(&viewer->link);
    event_free(viewer->timer);
    free(viewer->samplers);
    free(viewer);
}

/* The picks are sent from where they are, so that no copy of a key is left in the heap. */
static void on_sampler_stopped(void *context)
{
    struct viewer *viewer = context;
    if (--viewer->awaited > 0)
        return;
    if (!viewer->connection) {
        viewer_free(viewer);
        return;
    }
    viewer->stage = STAGE_ANSWERING;
    loop_set_timer(viewer->timer, PATIENCE);
    struct evbuffer *output = bufferevent_get_output(viewer->connection);
    evbuffer_add_printf(output, CONTROL_SOCKET_ANSWER "%u\n", viewer->sampler_count);
    for (unsigned i = 0; i < viewer->sampler_count; i++) {
        const struct picks *picks = &viewer->samplers[i]->picks;
        size_t size = offsetof(struct picks, all) + picks->count * sizeof(struct pick);
        evbuffer_add_reference(output, picks, size, NULL, NULL);
    }
}

static void collect(struct viewer *viewer)
{
    viewer->stage = STAGE_COLLECTING;
    viewer->awaited = viewer->sampler_count;
    event_del(viewer->timer);
    for (unsigned i = 0; i < viewer->sampler_count; i++)
        worker_stop_sampler(viewer->workers->threads[i], viewer->samplers[i], on_sampler_stopped,
                            viewer);
}

static void viewer_close(struct viewer *viewer)
{
    disconnect(viewer);
    if (viewer->stage == STAGE_SAMPLING)
        collect(viewer);
    else if (viewer->stage != STAGE_COLLECTING)
        viewer_free(viewer);
}

static void refuse(struct viewer *viewer, const char *reason)
{
    char *line = must_format(CONTROL_SOCKET_REFUSAL "%s\n", reason);
    send(bufferevent_getfd(viewer->connection), line, strlen(line), MSG_NOSIGNAL);
    free(line);
    viewer_close(viewer);
}

static void sample(struct viewer *viewer, int64_t duration)
{
    viewer->sampler_count = viewer->workers->count;
    viewer->stage = STAGE_SAMPLING;
    loop_set_timer(viewer->timer, duration);
    for (unsigned i = 0; i < viewer->sampler_count; i++) {
        viewer->samplers[i] = sampler_new(arc4random());
        worker_start_sampler(viewer->workers->threads[i], viewer->samplers[i]);
    }
}

static void on_input(struct bufferevent *connection, void *argument)
{
    struct viewer *viewer = argument;
    if (viewer->stage != STAGE_ASKING) {
        viewer_close(viewer);
        return;
    }
    char line[REQUEST_SIZE_MAX];
    ev_ssize_t size = evbuffer_copyout(bufferevent_get_input(connection), line, sizeof line);
    const char *end = memchr(line, '\n', (size_t)size);
    if (!end && size < REQUEST_SIZE_MAX)
        return;

    struct slice request = slice_between(line, end ? end : line);
    struct slice verb = SLICE(CONTROL_SOCKET_REQUEST);
    uint64_t milliseconds;
    if (slice_starts_with(request, verb) &&
        slice_to_number(slice_after(request, verb.size),
                        CONTROL_SOCKET_SECONDS_MAX * SECOND / MILLISECOND, &milliseconds))
        sample(viewer, (int64_t)milliseconds * MILLISECOND);
    else
        refuse(viewer,
               "it does not know this request; use `mcring top` of version " MCRING_VERSION);
}

static void on_sent(struct bufferevent *connection, void *argument)
{
    (void)connection;
    struct viewer *viewer = argument;
    if (viewer->stage == STAGE_ANSWERING)
        viewer_close(viewer);
}

static void on_ended(struct bufferevent *connection, short events, void *argument)
{
    (void)connection, (void)events;
    viewer_close(argument);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct viewer *viewer = argument;
    if (viewer->stage == STAGE_SAMPLING)
        collect(viewer);
    else
        viewer_close(viewer);
}

void viewer_start(struct list *viewers, struct loop *loop, struct workers *workers, int socket)
{
    unsigned others = 0;
    LIST_EACH (link, viewers)
        others++;
    struct viewer *viewer = must_calloc(1, sizeof *viewer);
    list_append(viewers, &viewer->link);
    viewer->workers = workers;
    viewer->samplers = must_calloc(workers->count, sizeof(struct sampler *));
    viewer->timer = must(evtimer_new(loop->base, on_timer, viewer));
    viewer->connection = must(bufferevent_socket_new(loop->base, socket, 0));
    if (others >= VIEWERS_MAX) {
        refuse(viewer, "too many `mcring top` are connected; close one");
        return;
    }
    bufferevent_setcb(viewer->connection, on_input, on_sent, on_ended, viewer);
    bufferevent_enable(viewer->connection, EV_READ);
    loop_set_timer(viewer->timer, PATIENCE);
}

void viewers_close(struct list *viewers)
{
    LIST_EACH (link, viewers)
        viewer_close(CONTAINER_OF(link, struct viewer, link));
}

void viewers_free(struct list *viewers)
{
    LIST_EACH (link, viewers)
        viewer_free(CONTAINER_OF(link, struct viewer, link));
}
