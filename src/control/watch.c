#include "control/watch.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "net/loop.h"

#define POLL_PERIOD (250 * MILLISECOND)
/* How long a file must stay the same. A script may write it in several goes. */
#define REST SECOND
/* More than a load accepts, so that a huge file holds nothing up. */
#define DIGEST_BYTES_MAX (8 << 20)

/* In place of the hash of a file's content. */
#define DIGEST_UNREADABLE 0
#define DIGEST_UNKNOWN 1

/* Each of these but IN_MODIFY means that nobody is writing to the file that has the name now. */
#define WRITER_EVENTS (IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE)

enum state {
    STATE_SAME,       /* as the last load read */
    STATE_STIRRED,    /* touched, and not yet at rest */
    STATE_HELD,       /* at rest, but its writer has not closed it */
    STATE_HAS_CHANGE, /* at rest, with new content */
};

/* One inotify watch, and what it has heard. */
struct ear {
    int number; /* or -1 */
    bool has_writer;
};

struct watch {
    const char *path;
    enum state state;
    struct stat seen; /* zeroed if there was no file */
    int64_t stirred_at;
    uint64_t loaded_digest;
    bool stirred_since_load;

    struct event *timer; /* NULL while disabled */
    void (*on_change)(void *context);
    void *context;

    int inotify;     /* or -1 */
    char *real_path; /* where the path last led, or NULL */
    /* Hears a writer that makes a new file and pauses before the next poll. */
    struct ear folder;
    /* Hears one that uses another name, as from outside a container with only the file mounted. */
    struct ear file;
};

static uint64_t digest_open_file(int file)
{
    XXH64_state_t *state = must(XXH64_createState());
    XXH64_reset(state, 0);
    char bytes[16 << 10];
    ssize_t size;
    for (ssize_t total = 0;
         total < DIGEST_BYTES_MAX && (size = read(file, bytes, sizeof bytes)) > 0; total += size)
        XXH64_update(state, bytes, (size_t)size);
    uint64_t digest = XXH64_digest(state);
    XXH64_freeState(state);
    return digest;
}

static uint64_t digest_file(const char *path, const struct stat *found)
{
    /* Reading a pipe would take its content from the load. */
    int file = S_ISREG(found->st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return DIGEST_UNREADABLE;
    uint64_t digest = digest_open_file(file);
    close(file);
    return digest;
}

static void listen_to(struct watch *watch, struct ear *ear, const char *path, uint32_t events)
{
    int number = inotify_add_watch(watch->inotify, path, events);
    if (number < 0)
        LOG_LIMITED(LOG_WARNING, "watch: cannot see writers of %s: %s; replace the file by rename",
                    path, strerror(errno));
    if (number == ear->number)
        return;
    if (ear->number >= 0)
        inotify_rm_watch(watch->inotify, ear->number);
    *ear = (struct ear){.number = number};
}

static void follow_path(struct watch *watch)
{
    char *real_path = watch->inotify < 0 ? NULL : realpath(watch->path, NULL);
    if (!real_path) {
        watch->file.has_writer = false;
        return;
    }
    char *folder = must(strndup(real_path, (size_t)(strrchr(real_path, '/') + 1 - real_path)));
    listen_to(watch, &watch->folder, folder, WRITER_EVENTS | IN_EXCL_UNLINK);
    listen_to(watch, &watch->file, real_path, IN_MODIFY | IN_CLOSE_WRITE);
    if (watch->real_path && strcmp(real_path, watch->real_path) != 0)
        watch->folder.has_writer = false;
    free(folder);
    free(watch->real_path);
    watch->real_path = real_path;
}

/* NULL if the event is not about the file. */
static struct ear *ear_of(struct watch *watch, const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW)
        return NULL;
    if (event->wd == watch->file.number)
        return &watch->file;
    bool names_file = event->wd == watch->folder.number && event->len > 0 &&
                      strcmp(event->name, strrchr(watch->real_path, '/') + 1) == 0;
    return names_file ? &watch->folder : NULL;
}

/* Returns true if any event was about the file. */
static bool read_events(struct watch *watch)
{
    alignas(struct inotify_event) char bytes[16 * (sizeof(struct inotify_event) + NAME_MAX + 1)];
    bool found = false;
    ssize_t size;
    while (watch->inotify >= 0 && (size = read(watch->inotify, bytes, sizeof bytes)) > 0) {
        const struct inotify_event *event;
        for (const char *at = bytes; at < bytes + size; at += sizeof *event + event->len) {
            event = (const struct inotify_event *)at;
            struct ear *ear = ear_of(watch, event);
            if (ear) {
                ear->has_writer = event->mask & IN_MODIFY;
                found = true;
            }
        }
    }
    return found;
}

static bool is_same_version(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void look(struct watch *watch)
{
    struct stat now;
    if (!watch->path || stat(watch->path, &now) != 0)
        now = (struct stat){0};
    if (!read_events(watch) && is_same_version(&now, &watch->seen))
        return;
    watch->seen = now;
    watch->state = STATE_STIRRED;
    watch->stirred_at = clock_now();
    watch->stirred_since_load = true;
    follow_path(watch);
}

static enum state judge_at_rest(const struct watch *watch)
{
    if (!watch->folder.has_writer && !watch->file.has_writer)
        return digest_file(watch->path, &watch->seen) == watch->loaded_digest ? STATE_SAME
                                                                              : STATE_HAS_CHANGE;
    LOG_LIMITED(LOG_INFO, "watch: waiting for the writer of %s to close it; SIGHUP reads it now",
                watch->path);
    return STATE_HELD;
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    struct watch *watch = argument;
    loop_set_timer(watch->timer, POLL_PERIOD);
    look(watch);
    if (watch->state == STATE_STIRRED && clock_now() - watch->stirred_at >= REST)
        watch->state = judge_at_rest(watch);
    if (watch_has_change(watch))
        watch->on_change(watch->context);
}

struct watch *watch_new(const char *path)
{
    struct watch *watch = must_calloc(1, sizeof *watch);
    *watch = (struct watch){.path = path, .inotify = -1, .folder.number = -1, .file.number = -1};
    watch_begin_load(watch);
    return watch;
}

void watch_free(struct watch *watch)
{
    watch_disable(watch);
    free(watch->real_path);
    free(watch);
}

void watch_enable(struct watch *watch, struct loop *loop, void (*on_change)(void *context),
                  void *context)
{
    if (watch->timer)
        return;
    watch->on_change = on_change;
    watch->context = context;
    watch->timer = must(evtimer_new(loop->base, on_timer, watch));
    loop_set_timer(watch->timer, POLL_PERIOD);
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch->inotify < 0)
        log_line(LOG_WARNING, "watch: cannot see writers: inotify: %s; replace the file by rename",
                 strerror(errno));
    follow_path(watch);
}

void watch_disable(struct watch *watch)
{
    if (watch->timer)
        event_free(watch->timer);
    if (watch->inotify >= 0)
        close(watch->inotify);
    watch->timer = NULL;
    watch->inotify = -1;
    watch->folder = watch->file = (struct ear){.number = -1};
}

bool watch_has_change(const struct watch *watch)
{
    return watch->timer && watch->state == STATE_HAS_CHANGE;
}

void watch_begin_load(struct watch *watch)
{
    /* Since the poll that found a change, the next write may have begun. */
    watch->stirred_since_load = false;
    bool had_change = watch_has_change(watch);
    look(watch);
    watch->stirred_since_load &= had_change;
    if (!watch->stirred_since_load)
        watch->state = STATE_SAME;
    watch->loaded_digest = digest_file(watch->path, &watch->seen);
}

bool watch_end_load(struct watch *watch)
{
    look(watch);
    if (!watch->stirred_since_load)
        return true;
    watch->loaded_digest = DIGEST_UNKNOWN;
    watch->state = STATE_STIRRED;
    return false;
}

uint64_t watch_digest_loaded(const struct watch *watch)
{
    return watch->loaded_digest;
}

uint64_t watch_digest_now(const struct watch *watch)
{
    struct stat now;
    if (!watch->path || stat(watch->path, &now) != 0)
        return DIGEST_UNREADABLE;
    return digest_file(watch->path, &now);
}
