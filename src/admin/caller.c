#include "admin/caller.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "admin/control_socket.h"
#include "admin/explanation.h"
#include "admin/findings.h"
#include "admin/key_search.h"
#include "admin/status.h"
#include "admin/status_json.h"
#include "admin/viewer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/field.h"
#include "base/log.h"
#include "net/loop.h"
#include "worker/workers.h"

#define CALLERS_MAX 64
#define VIEWERS_MAX 4
#define REQUEST_SIZE_MAX 1024
/* A listing comes far faster than libevent's usual 16 KB a turn. */
#define WRITE_SIZE_MAX (1 << 20)
/* To send the first request. After that a caller may stay, as `mcring wait` does. */
#define PATIENCE (2 * SECOND)

struct caller {
    struct list link;
    struct callers *callers;
    struct bufferevent *connection;
    struct event *timer;
    int64_t asked_at;                /* of its first CONTROL_SOCKET_WAIT, or 0 */
    struct explanation *explanation; /* while it is awaited */
    struct key_search *search;
};

static unsigned count_of(struct list *list)
{
    unsigned count = 0;
    LIST_EACH (link, list)
        count++;
    return count;
}

/* Frees the caller, and returns its socket. */
static int detach(struct caller *caller)
{
    int socket = bufferevent_getfd(caller->connection);
    explanation_abandon(caller->explanation);
    key_search_abandon(caller->search);
    bufferevent_disable(caller->connection, EV_READ | EV_WRITE);
    bufferevent_free(caller->connection);
    event_free(caller->timer);
    list_remove(&caller->link);
    free(caller);
    return socket;
}

static void caller_close(struct caller *caller)
{
    close(detach(caller));
}

/* Takes `socket`. */
static void refuse(int socket, const char *reason)
{
    char *line = must_format(CONTROL_SOCKET_REFUSAL "%s\n", reason);
    send(socket, line, strlen(line), MSG_NOSIGNAL);
    free(line);
    close(socket);
}

static void answer_status(struct caller *caller)
{
    const struct status_source *source = caller->callers->source;
    struct status *status = source->gather(source->context);
    status->asked_at = caller->asked_at;
    struct findings findings;
    findings_init(&findings, status);

    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    fputs(findings.is_file_rejected ? CONTROL_SOCKET_REJECTED "\n" : CONTROL_SOCKET_DOCUMENT "\n",
          out);
    status_json_write_with(out, status, &findings);
    if (fclose(out) != 0)
        out_of_memory();
    bufferevent_write(caller->connection, text, size);
    free(text);
    findings_fini(&findings);
    status_free(status);
}

static void answer_wait(struct caller *caller)
{
    const struct status_source *source = caller->callers->source;
    if (caller->asked_at == 0) {
        caller->asked_at = clock_now();
        source->probe_afresh(source->context);
    }
    answer_status(caller);
}

static void answer_proceed(struct caller *caller, int64_t fence)
{
    const struct status_source *source = caller->callers->source;
    struct status *status = source->gather(source->context);
    bool is_same = status->cluster && field_number(status->cluster, "fence") == fence;
    status_free(status);
    if (is_same && source->vouch(source->context))
        evbuffer_add_printf(bufferevent_get_output(caller->connection),
                            CONTROL_SOCKET_VOUCHED "\n");
    else
        refuse(detach(caller), "the cluster has changed meanwhile, so your word was not passed on; "
                               "run `mcring status`");
}

static void answer_top(struct caller *caller, int64_t duration, bool names_clients)
{
    struct callers *callers = caller->callers;
    int socket = detach(caller);
    if (count_of(&callers->viewers) >= VIEWERS_MAX)
        refuse(socket, "too many `mcring top` are connected; close one");
    else
        viewer_start(&callers->viewers, callers->loop, callers->workers, socket, duration,
                     names_clients);
}

static void on_explained(void *context, const json_t *document)
{
    struct caller *caller = context;
    char *text = must(json_dumps(document, JSON_COMPACT));
    evbuffer_add_printf(bufferevent_get_output(caller->connection),
                        CONTROL_SOCKET_EXPLAINED "\n%s\n", text);
    free(text);
    caller->explanation = NULL;
}

static void answer_explain(struct caller *caller, const struct key_view *view, struct slice key)
{
    if (key_view_covers(view, key_view_resolve(view, key).pool))
        caller->explanation = explanation_start(view, key, on_explained, caller);
    else
        refuse(detach(caller), "no listener sends this key to that pool; leave out --pool");
}

static void answer_keys(struct caller *caller, const struct key_view *view, struct slice prefix)
{
    bufferevent_set_max_single_write(caller->connection, WRITE_SIZE_MAX);
    caller->search = key_search_start(&caller->callers->searches, view, prefix,
                                      bufferevent_get_output(caller->connection));
}

static void answer_delete(struct caller *caller, const struct key_view *view, struct slice prefix)
{
    struct workers *workers = caller->callers->workers;
    log_line(LOG_INFO, "`mcring keys` is about to delete the keys with the prefix %.*s",
             (int)prefix.size, prefix.data);
    char *lines = must_format(CONTROL_SOCKET_SERVING "\n%" PRIu64 "\n", key_view_digest(view));
    int socket = detach(caller);
    send(socket, lines, strlen(lines), MSG_NOSIGNAL);
    free(lines);
    workers_adopt(workers, socket, view->listener, NULL);
}

/* Returns false if it is no request about keys. */
static bool answer_about_keys(struct caller *caller, struct slice request)
{
    static const struct {
        struct slice start;
        void (*answer)(struct caller *caller, const struct key_view *view, struct slice key);
    } kinds[] = {
        {SLICE_INIT(CONTROL_SOCKET_EXPLAIN), answer_explain},
        {SLICE_INIT(CONTROL_SOCKET_KEYS), answer_keys},
        {SLICE_INIT(CONTROL_SOCKET_DELETE), answer_delete},
    };
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && !slice_starts_with(request, kinds[kind].start))
        kind++;
    if (kind == COUNT_OF(kinds))
        return false;
    struct slice rest = slice_after(request, kinds[kind].start.size);
    struct slice key = slice_next_word(&rest);
    if (key.size == 0 || key.size > KEY_SIZE_MAX || request_needs_base64(key))
        return false;
    struct key_view view;
    char *problem = key_view_init(&view, &caller->callers->workers->router, slice_trim(rest));
    if (problem)
        refuse(detach(caller), problem);
    else if (key_view_resolve(&view, key).stored.size == 0)
        refuse(detach(caller), "that is only a prefix that mcring strips, so it stands for any "
                               "key; add what follows it");
    else
        kinds[kind].answer(caller, &view, key);
    free(problem);
    return true;
}

static void answer(struct caller *caller, struct slice request)
{
    bool names_clients = slice_starts_with(request, SLICE(CONTROL_SOCKET_CLIENTS));
    struct slice top =
        names_clients ? SLICE(CONTROL_SOCKET_CLIENTS) : SLICE(CONTROL_SOCKET_REQUEST);
    struct slice proceed = SLICE(CONTROL_SOCKET_PROCEED);
    uint64_t milliseconds;
    uint64_t fence;
    if (slice_equal(request, SLICE(CONTROL_SOCKET_STATUS)))
        answer_status(caller);
    else if (slice_equal(request, SLICE(CONTROL_SOCKET_WAIT)))
        answer_wait(caller);
    else if (slice_starts_with(request, proceed) &&
             slice_to_number(slice_after(request, proceed.size), INT64_MAX, &fence))
        answer_proceed(caller, (int64_t)fence);
    else if (slice_starts_with(request, top) &&
             slice_to_number(slice_after(request, top.size),
                             CONTROL_SOCKET_SECONDS_MAX * SECOND / MILLISECOND, &milliseconds))
        answer_top(caller, (int64_t)milliseconds * MILLISECOND, names_clients);
    else if (!answer_about_keys(caller, request))
        refuse(detach(caller),
               "it does not know this request; use the `mcring` of version " MCRING_VERSION);
}

static void on_input(struct bufferevent *connection, void *argument)
{
    struct caller *caller = argument;
    /* Answers must not pile up for one that asks without reading. */
    if (evbuffer_get_length(bufferevent_get_output(connection)) > 0 || caller->explanation ||
        caller->search) {
        caller_close(caller);
        return;
    }
    struct evbuffer *input = bufferevent_get_input(connection);
    char line[REQUEST_SIZE_MAX];
    ev_ssize_t size = evbuffer_copyout(input, line, sizeof line);
    const char *end = memchr(line, '\n', (size_t)size);
    if (!end && size < REQUEST_SIZE_MAX)
        return;
    evbuffer_drain(input, evbuffer_get_length(input));
    event_del(caller->timer);
    answer(caller, slice_between(line, end ? end : line));
}

static void on_ended(struct bufferevent *connection, short events, void *argument)
{
    (void)connection, (void)events;
    caller_close(argument);
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    caller_close(argument);
}

void caller_start(struct callers *callers, int socket)
{
    if (count_of(&callers->all) >= CALLERS_MAX) {
        refuse(socket, "too many commands are connected; end an `mcring wait`");
        return;
    }
    struct caller *caller = must_calloc(1, sizeof *caller);
    list_append(&callers->all, &caller->link);
    caller->callers = callers;
    caller->timer = must(evtimer_new(callers->loop->base, on_timer, caller));
    caller->connection = must(bufferevent_socket_new(callers->loop->base, socket, 0));
    bufferevent_setcb(caller->connection, on_input, NULL, on_ended, caller);
    bufferevent_enable(caller->connection, EV_READ);
    loop_set_timer(caller->timer, PATIENCE);
}

void callers_close(struct callers *callers)
{
    LIST_EACH (link, &callers->all)
        caller_close(CONTAINER_OF(link, struct caller, link));
}
