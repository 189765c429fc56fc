#include "admin/viewer.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "client/sampler.h"
#include "net/loop.h"
#include "worker/workers.h"

/* To take the answer. */
#define PATIENCE (2 * SECOND)

enum stage {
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

static void sample(struct viewer *viewer, int64_t duration, bool names_clients)
{
    viewer->sampler_count = viewer->workers->count;
    viewer->stage = STAGE_SAMPLING;
    loop_set_timer(viewer->timer, duration);
    for (unsigned i = 0; i < viewer->sampler_count; i++) {
        viewer->samplers[i] = sampler_new(arc4random());
        viewer->samplers[i]->names_clients = names_clients;
        worker_start_sampler(viewer->workers->threads[i], viewer->samplers[i]);
    }
}

/* A viewer has nothing more to say. */
static void on_input(struct bufferevent *connection, void *argument)
{
    (void)connection;
    viewer_close(argument);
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

void viewer_start(struct list *viewers, struct loop *loop, struct workers *workers, int socket,
                  int64_t duration, bool names_clients)
{
    struct viewer *viewer = must_calloc(1, sizeof *viewer);
    list_append(viewers, &viewer->link);
    viewer->workers = workers;
    viewer->samplers = must_calloc(workers->count, sizeof(struct sampler *));
    viewer->timer = must(evtimer_new(loop->base, on_timer, viewer));
    viewer->connection = must(bufferevent_socket_new(loop->base, socket, 0));
    bufferevent_setcb(viewer->connection, on_input, on_sent, on_ended, viewer);
    bufferevent_enable(viewer->connection, EV_READ);
    sample(viewer, duration, names_clients);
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
