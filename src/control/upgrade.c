#include "control/upgrade.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "control/announcer.h"
#include "control/listeners.h"
#include "control/notice.h"
#include "control/publisher.h"
#include "control/reload.h"
#include "control/watch.h"
#include "state/state_text.h"

#define POLL MILLISECOND
#define CHECK_PATIENCE (30 * SECOND)
#define WAIT_PATIENCE (30 * SECOND)
#define TLS_PATIENCE (2 * SECOND)
/* Long enough for a request to time out twice, by default. */
#define PAUSE_PATIENCE (3 * SECOND)

static struct workers *workers_of(const struct upgrade *upgrade)
{
    return upgrade->reload->publisher->workers;
}

static void enter(struct upgrade *upgrade, int stage, int64_t patience)
{
    upgrade->stage = stage;
    upgrade->deadline = clock_now() + patience;
    loop_set_timer(upgrade->timer, stage == UPGRADE_CHECKING ? patience : 0);
}

/* Returns its status, as waitpid gives it. */
static int end_checker(struct upgrade *upgrade, bool kills)
{
    int status = 0;
    if (upgrade->checker == 0)
        return status;
    if (kills)
        kill(upgrade->checker, SIGKILL);
    int pipe = event_get_fd(upgrade->output);
    event_free(upgrade->output);
    close(pipe);
    waitpid(upgrade->checker, &status, 0);
    upgrade->checker = 0;
    return status;
}

static void reset(struct upgrade *upgrade)
{
    end_checker(upgrade, true);
    evtimer_del(upgrade->timer);
    if (upgrade->state)
        fclose(upgrade->state);
    if (upgrade->clients)
        fclose(upgrade->clients);
    upgrade->state = upgrade->clients = NULL;
    upgrade->stage = UPGRADE_IDLE;
}

void upgrade_abandon(struct upgrade *upgrade, const char *reason)
{
    if (upgrade->stage == UPGRADE_IDLE)
        return;
    struct reload *reload = upgrade->reload;
    if (upgrade->stage >= UPGRADE_CLOSING_TLS) {
        workers_order(workers_of(upgrade), ORDER_SERVE);
        listeners_resume(reload->publisher->listeners);
    }
    reset(upgrade);
    announcer_fail_upgrade(reload->announcer, reason);
    reload->is_held = false;
    reload_advance(reload);
}

/* Takes `reason`. */
static void fail(struct upgrade *upgrade, char *reason)
{
    upgrade_abandon(upgrade, reason);
    free(reason);
}

/* The check */

static void conclude_check(struct upgrade *upgrade)
{
    int status = end_checker(upgrade, false);
    if (status == 0) {
        enter(upgrade, UPGRADE_WAITING, WAIT_PATIENCE);
        return;
    }
    struct slice said = slice_trim((struct slice){upgrade->said.text, upgrade->said_size});
    if (WIFSIGNALED(status))
        said = slice_of(strsignal(WTERMSIG(status)));
    fail(upgrade,
         must_format("the check by %s failed: %.*s", upgrade->program, (int)said.size, said.data));
}

static void on_output(evutil_socket_t pipe, short events, void *argument)
{
    (void)events;
    struct upgrade *upgrade = argument;
    char rest[BUFSIZ];
    size_t room = sizeof upgrade->said.text - upgrade->said_size;
    ssize_t size = room > 0 ? read(pipe, upgrade->said.text + upgrade->said_size, room)
                            : read(pipe, rest, sizeof rest);
    if (size > 0 && room > 0)
        upgrade->said_size += (size_t)size;
    else if (size <= 0)
        conclude_check(upgrade);
}

/* Runs `mcring check` with our own options. Returns 0, or an errno. */
static int spawn_checker(struct upgrade *upgrade, int pipe)
{
    size_t count = 0;
    while (upgrade->argv[count])
        count++;
    char *version = must_format("--state-version=%d", STATE_VERSION);
    char **words = must_calloc(count + 3, sizeof *words);
    words[0] = upgrade->argv[0];
    words[1] = "check";
    words[2] = version;
    memcpy(words + 3, upgrade->argv + 1, (count - 1) * sizeof *words);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, pipe, STDERR_FILENO);
    int error = posix_spawn(&upgrade->checker, upgrade->program, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    free(words);
    free(version);
    return error;
}

void upgrade_start(struct upgrade *upgrade)
{
    if (upgrade->stage != UPGRADE_IDLE)
        return;
    log_line(LOG_INFO, "upgrading to %s", upgrade->program);
    notice_reloading();
    enter(upgrade, UPGRADE_CHECKING, CHECK_PATIENCE);
    upgrade->digest = watch_digest_now(upgrade->reload->watch);
    upgrade->said_size = 0;
    int ends[2];
    if (stat(upgrade->program, &upgrade->checked) != 0 || pipe2(ends, O_CLOEXEC) != 0) {
        fail(upgrade, must_format("cannot run %s: %s", upgrade->program, strerror(errno)));
        return;
    }
    int error = spawn_checker(upgrade, ends[1]);
    close(ends[1]);
    if (error != 0) {
        upgrade->checker = 0;
        close(ends[0]);
        fail(upgrade, must_format("cannot run %s: %s", upgrade->program, strerror(error)));
        return;
    }
    upgrade->output = must(
        event_new(upgrade->reload->loop->base, ends[0], EV_READ | EV_PERSIST, on_output, upgrade));
    loop_watch(upgrade->output);
}

/* Coming to rest */

static FILE *open_memory(const char *name)
{
    int file = memfd_create(name, MFD_CLOEXEC);
    return file < 0 ? NULL : must(fdopen(file, "w"));
}

static void close_tls(struct upgrade *upgrade)
{
    upgrade->state = open_memory("mcring-state");
    upgrade->clients = open_memory("mcring-clients");
    if (!upgrade->state || !upgrade->clients) {
        fail(upgrade, must_format("cannot hold the state: %s", strerror(errno)));
        return;
    }
    upgrade->reload->is_held = true;
    listeners_pause(upgrade->reload->publisher->listeners, true);
    workers_order(workers_of(upgrade), ORDER_CLOSE_TLS);
    enter(upgrade, UPGRADE_CLOSING_TLS, TLS_PATIENCE);
}

static void pause_clients(struct upgrade *upgrade)
{
    listeners_pause(upgrade->reload->publisher->listeners, false);
    workers_order(workers_of(upgrade), ORDER_PAUSE);
    enter(upgrade, UPGRADE_PAUSING, PAUSE_PATIENCE);
}

/* Nothing could take the clients back from a program that cannot start. */
static void get_ready(struct upgrade *upgrade)
{
    struct stat now;
    if (watch_digest_now(upgrade->reload->watch) != upgrade->digest)
        upgrade_abandon(upgrade, "the file has changed since it was checked");
    else if (stat(upgrade->program, &now) != 0 || now.st_ino != upgrade->checked.st_ino ||
             now.st_ctime != upgrade->checked.st_ctime)
        upgrade_abandon(upgrade, "the program has changed since it was checked");
    else
        upgrade->stage = UPGRADE_READY;
}

static void advance(struct upgrade *upgrade)
{
    const struct reload *reload = upgrade->reload;
    struct workers *workers = workers_of(upgrade);
    bool is_late = clock_now() >= upgrade->deadline;
    bool is_quiet = workers_have_obeyed(workers);
    loop_set_timer(upgrade->timer, POLL);
    if (upgrade->stage == UPGRADE_CHECKING)
        upgrade_abandon(upgrade, "the new program's check has not ended in time");
    else if (upgrade->stage == UPGRADE_WAITING && reload->publisher->snapshot &&
             reload->stage == STAGE_NONE && workers_are_settled(workers))
        close_tls(upgrade);
    else if (upgrade->stage == UPGRADE_CLOSING_TLS && (is_quiet || is_late) &&
             workers->router.job_keys == 0)
        pause_clients(upgrade);
    else if (upgrade->stage == UPGRADE_PAUSING && is_quiet)
        get_ready(upgrade);
    else if (is_late && (upgrade->stage != UPGRADE_CLOSING_TLS ||
                         clock_now() > upgrade->deadline + PAUSE_PATIENCE))
        upgrade_abandon(upgrade, "requests that were under way have not finished in time");
}

static void on_timer(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events;
    advance(argument);
}

/* The new program */

static int pass_on(FILE *file)
{
    rewind(file);
    fcntl(fileno(file), F_SETFD, 0);
    return fileno(file);
}

void upgrade_exec(struct upgrade *upgrade, json_t *document, json_t *sockets)
{
    for (size_t i = 0; i < json_array_size(sockets); i++)
        fcntl((int)json_integer_value(json_array_get(sockets, i)), F_SETFD, 0);
    json_object_set(document, "sockets", sockets);
    char *text = state_text_write(document);
    fputs(text, upgrade->state);
    free(text);
    char *descriptors = must_format("%d %d", pass_on(upgrade->state), pass_on(upgrade->clients));
    setenv(UPGRADE_VARIABLE, descriptors, 1);
    free(descriptors);
    execv(upgrade->program, upgrade->argv);
    log_line(LOG_ERROR, "cannot run %s: %s; starting the old program again", upgrade->program,
             strerror(errno));
    execv("/proc/self/exe", upgrade->argv);
    log_line(LOG_ERROR, "cannot run that either: %s", strerror(errno));
}

void upgrade_init(struct upgrade *upgrade)
{
    /* The path as it was given to exec, so that a link that now leads to a new release is followed.
     */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how getauxval returns it. */
    upgrade->program = (const char *)getauxval(AT_EXECFN);
    upgrade->timer = must(evtimer_new(upgrade->reload->loop->base, on_timer, upgrade));
}

void upgrade_fini(struct upgrade *upgrade)
{
    reset(upgrade);
    event_free(upgrade->timer);
}
