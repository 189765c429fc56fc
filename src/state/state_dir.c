#include "state/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "net/mailbox.h"
#include "state/state_text.h"

#define SETTLED "settled.state"
#define UNFINISHED "unfinished.state"
#define DRAFT "draft.state"
#define SET_ASIDE "unusable.state"
#define SLOW (2 * SECOND)

struct state_dir {
    char *path;
    int folder; /* or -1; once the thread runs, it is the thread's */
    int obstacle;
    struct mailbox *mailbox;
    struct envelope envelope;
    void (*on_written)(void *context);
    void *context;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    char *text; /* the next to be written, or NULL */
    bool is_unfinished;
    int64_t busy_since; /* or 0 */
    int error;
    bool is_ending;
};

/* Returns 0, or an errno. The lock is on the folder itself, which works on a read-only disk too. */
static int open_folder(struct state_dir *dir)
{
    if (dir->folder >= 0)
        return 0;
    if (access(dir->path, F_OK) != 0 && mkdir(dir->path, S_IRWXU) != 0 && errno != EEXIST)
        return errno;
    int folder = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0) {
        dir->folder = folder;
        return 0;
    }
    int error = errno;
    if (folder >= 0)
        close(folder);
    return error;
}

/* Reading */

static void read_file(int file, struct state_file *found)
{
    struct stat status;
    bool is_file = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    size_t size = is_file ? (size_t)status.st_size : 0;
    char *text = must(malloc(size + 1));
    FILE *in = must(fdopen(file, "r"));
    found->document =
        state_text_read((struct slice){text, fread(text, 1, size, in)}, &found->problem);
    if (is_file && size == 0)
        found->problem = "it is empty, as when the disk had no room for it";
    fclose(in);
    free(text);
}

struct state_file state_dir_read(struct state_dir *dir)
{
    static const char *const names[] = {UNFINISHED, SETTLED};
    for (size_t i = 0; dir->folder >= 0 && i < COUNT_OF(names); i++) {
        struct state_file found = {.name = names[i], .is_unfinished = i == 0};
        int file = openat(dir->folder, found.name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (file < 0 && errno == ENOENT)
            continue;
        if (file < 0)
            found.problem = strerror(errno);
        else
            read_file(file, &found);
        return found;
    }
    return (struct state_file){0};
}

/* Until the next state replaces it, the file also stays where it is, in case of a kill. */
void state_dir_set_aside(struct state_dir *dir, const struct state_file *file)
{
    unlinkat(dir->folder, SET_ASIDE, 0);
    (void)!linkat(dir->folder, file->name, dir->folder, SET_ASIDE, 0);
}

/* Writing */

static bool write_draft(int folder, const char *text)
{
    unlinkat(folder, DRAFT, 0);
    int file = openat(folder, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;
    size_t left = strlen(text);
    for (ssize_t size; left > 0 && (size = write(file, text, left)) > 0; text += size)
        left -= (size_t)size;
    bool is_written = left == 0 && fsync(file) == 0;
    int error = errno;
    close(file);
    if (!is_written)
        unlinkat(folder, DRAFT, 0);
    errno = error;
    return is_written;
}

/* A settled state is now untrue. This takes no room, and leaves one that cannot be read. */
static void spoil_settled(int folder)
{
    int file = faccessat(folder, UNFINISHED, F_OK, 0) == 0
                   ? -1
                   : openat(folder, SETTLED, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (file < 0)
        return;
    close(file);
    renameat(folder, SETTLED, folder, UNFINISHED);
    fsync(folder);
}

/* Returns 0, or an errno. A reader prefers UNFINISHED, so a kill at any step leaves a state that is
 * the new one, or the old. */
static int write_state(struct state_dir *dir, const char *text, bool is_unfinished)
{
    int error = open_folder(dir);
    if (error != 0)
        return error;
    int folder = dir->folder;
    if (!write_draft(folder, text) ||
        renameat(folder, DRAFT, folder, is_unfinished ? UNFINISHED : SETTLED) != 0 ||
        fsync(folder) != 0)
        return errno;
    if (unlinkat(folder, is_unfinished ? SETTLED : UNFINISHED, 0) != 0)
        return errno == ENOENT ? 0 : errno;
    return fsync(folder) == 0 ? 0 : errno;
}

static void on_letter(void *context, const struct letter *letter)
{
    (void)letter;
    struct state_dir *dir = context;
    dir->on_written(dir->context);
}

static void *run(void *argument)
{
    struct state_dir *dir = argument;
    pthread_setname_np(pthread_self(), "mcring-state");
    pthread_mutex_lock(&dir->lock);
    while (!dir->is_ending) {
        char *text = dir->text;
        bool is_unfinished = dir->is_unfinished;
        if (!text) {
            pthread_cond_wait(&dir->changed, &dir->lock);
            continue;
        }
        dir->text = NULL;
        pthread_mutex_unlock(&dir->lock);
        int error = write_state(dir, text, is_unfinished);
        free(text);
        if (error != 0 && is_unfinished && dir->folder >= 0)
            spoil_settled(dir->folder);
        /* The folder has been removed, and may be made again. */
        if (error == ENOENT && dir->folder >= 0) {
            close(dir->folder);
            dir->folder = -1;
        }
        pthread_mutex_lock(&dir->lock);
        dir->error = error;
        dir->busy_since = dir->text ? clock_now() : 0;
        pthread_cond_broadcast(&dir->changed);
        if (!dir->is_ending)
            mailbox_post(dir->mailbox, &dir->envelope, (struct letter){.deliver = on_letter});
    }
    pthread_mutex_unlock(&dir->lock);
    return NULL;
}

void state_dir_write(struct state_dir *dir, char *text, bool is_unfinished)
{
    pthread_mutex_lock(&dir->lock);
    int error = dir->has_thread ? 0 : pthread_create(&dir->thread, NULL, run, dir);
    dir->has_thread = error == 0;
    free(dir->text);
    dir->text = text;
    dir->is_unfinished = is_unfinished;
    if (error != 0)
        dir->error = error;
    else if (dir->busy_since == 0)
        dir->busy_since = clock_now();
    pthread_cond_broadcast(&dir->changed);
    pthread_mutex_unlock(&dir->lock);
}

bool state_dir_await(struct state_dir *dir, int64_t patience)
{
    int64_t end = clock_now() - CLOCK_ORIGIN + patience;
    struct timespec deadline = {end / SECOND, end % SECOND * 1000};
    pthread_mutex_lock(&dir->lock);
    while (dir->busy_since != 0 &&
           pthread_cond_clockwait(&dir->changed, &dir->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool is_done = dir->busy_since == 0;
    pthread_mutex_unlock(&dir->lock);
    return is_done;
}

int state_dir_error(struct state_dir *dir)
{
    pthread_mutex_lock(&dir->lock);
    int error =
        dir->busy_since != 0 && clock_now() - dir->busy_since > SLOW ? ETIMEDOUT : dir->error;
    pthread_mutex_unlock(&dir->lock);
    return error;
}

struct state_dir *state_dir_new(struct loop *loop, const char *path,
                                void (*on_written)(void *context), void *context)
{
    struct state_dir *dir = must_calloc(1, sizeof *dir);
    *dir = (struct state_dir){
        .path = must(strdup(path)), .folder = -1, .on_written = on_written, .context = context};
    pthread_mutex_init(&dir->lock, NULL);
    pthread_cond_init(&dir->changed, NULL);
    int error = open_folder(dir);
    dir->obstacle = access(path, F_OK) != 0 && errno == ENOENT ? 0 : error;
    dir->mailbox = must(mailbox_new(loop, dir));
    return dir;
}

int state_dir_obstacle(const struct state_dir *dir)
{
    return dir->obstacle;
}

void state_dir_free(struct state_dir *dir)
{
    if (!dir)
        return;
    pthread_mutex_lock(&dir->lock);
    dir->is_ending = true;
    bool is_stuck = dir->busy_since != 0;
    pthread_cond_broadcast(&dir->changed);
    pthread_mutex_unlock(&dir->lock);
    mailbox_free(dir->mailbox);
    if (is_stuck) {
        pthread_detach(dir->thread);
        return;
    }
    if (dir->has_thread)
        pthread_join(dir->thread, NULL);
    if (dir->folder >= 0)
        close(dir->folder);
    pthread_cond_destroy(&dir->changed);
    pthread_mutex_destroy(&dir->lock);
    free(dir->text);
    free(dir->path);
    free(dir);
}
