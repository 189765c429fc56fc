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
#include "base/log.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "control/announcer.h"
#include "control/listeners.h"
#include "control/notice.h"
#include "control/publisher.h"
#include "control/recorder.h"
#include "control/reload.h"
#include "control/watch.h"
#include "state/state_text.h"

#define CONSENT "it can take over the sockets"
#define SAID_MAX 65536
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
    loop_set_timer(upgrade->timer, 0);
}

static FILE *open_memory(const char *name)
{
    int file = memfd_create(name, MFD_CLOEXEC);
    return file < 0 ? NULL : must(fdopen(file, "w+"));
}

static void reset(struct upgrade *upgrade)
{
    if (upgrade->checker != 0) {
        kill(upgrade->checker, SIGKILL);
        waitpid(upgrade->checker, NULL, 0);
    }
    evtimer_del(upgrade->timer);
    FILE **files[] = {&upgrade->answer, &upgrade->errors, &upgrade->state, &upgrade->clients};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (*files[i])
            fclose(*files[i]);
        *files[i] = NULL;
    }
    upgrade->checker = 0;
    upgrade->stage = UPGRADE_IDLE;
}

void upgrade_cancel(struct upgrade *upgrade)
{
    if (upgrade->stage >= UPGRADE_CLOSING_TLS) {
        workers_order(workers_of(upgrade), ORDER_SERVE);
        listeners_resume(upgrade->reload->publisher->listeners);
    }
    reset(upgrade);
    upgrade->reload->is_held = upgrade->is_wanted_again = false;
}

static void abandon(struct upgrade *upgrade, const char *reason)
{
    bool is_wanted_again = upgrade->is_wanted_again;
    upgrade_cancel(upgrade);
    announcer_fail_upgrade(upgrade->reload->announcer, reason);
    reload_advance(upgrade->reload);
    upgrade->is_wanted_again = is_wanted_again;
    loop_set_timer(upgrade->timer, 0);
}

/* Takes `reason`. */
static void fail(struct upgrade *upgrade, char *reason)
{
    abandon(upgrade, reason);
    free(reason);
}

/* The check */

/* The caller frees it. */
static char *read_all(FILE *file)
{
    char *text = must_calloc(SAID_MAX + 1, 1);
    rewind(file);
    struct slice said = slice_trim((struct slice){text, fread(text, 1, SAID_MAX, file)});
    char *trimmed = must(strndup(said.data, said.size));
    free(text);
    return trimmed;
}

static void add_address(FILE *out, const struct socket_address *address)
{
    char text[SOCKET_ADDRESS_TEXT_SIZE];
    fprintf(out, " %s", address->size > 0 ? socket_address_format(address, text) : "off");
}

char *upgrade_describe_consent(const struct config *config)
{
    char *text;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));
    fputs(CONSENT, out);
    add_address(out, &config->admin);
    add_address(out, &config->control);
    for (size_t i = 0; i < config->listener_count; i++)
        add_address(out, &config->listeners[i].address.socket);
    if (config->cluster.name)
        fprintf(out, "\n%s", config->cluster.name);
    for (size_t i = 0; i < config->cluster.etcd_count; i++)
        fprintf(out, " %s", config->cluster.etcd[i].url);
    fclose(out);
    return text;
}

static void conclude_check(struct upgrade *upgrade, int status)
{
    char *said = read_all(status == 0 ? upgrade->answer : upgrade->errors);
    const char *program = upgrade->program;
    if (WIFSIGNALED(status))
        fail(upgrade,
             must_format("the check by %s failed: %s", program, strsignal(WTERMSIG(status))));
    else if (status != 0)
        fail(upgrade, must_format("the check by %s failed with status %d: %s", program,
                                  WEXITSTATUS(status), said));
    else if (!slice_starts_with(slice_of(said), SLICE(CONSENT)))
        fail(upgrade, must_format("%s has not said that it can take over", program));
    else
        enter(upgrade, UPGRADE_WAITING, WAIT_PATIENCE);
    free(said);
}

static void await_check(struct upgrade *upgrade, bool is_late)
{
    int status;
    if (waitpid(upgrade->checker, &status, WNOHANG) == upgrade->checker) {
        upgrade->checker = 0;
        conclude_check(upgrade, status);
    } else if (is_late) {
        abandon(upgrade, "the new program's check has not ended in time");
    }
}

/* Runs `mcring check` with our own options. Returns 0, or an errno. */
static int spawn_checker(struct upgrade *upgrade)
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
    posix_spawn_file_actions_adddup2(&actions, fileno(upgrade->answer), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(upgrade->errors), STDERR_FILENO);
    int error = posix_spawn(&upgrade->checker, upgrade->program, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    free(words);
    free(version);
    return error;
}

void upgrade_start(struct upgrade *upgrade)
{
    upgrade->is_wanted_again = upgrade->stage != UPGRADE_IDLE;
    if (upgrade->is_wanted_again)
        return;
    log_line(LOG_INFO, "upgrading to %s", upgrade->program);
    notice_reloading();
    enter(upgrade, UPGRADE_CHECKING, CHECK_PATIENCE);
    upgrade->digest = watch_digest_now(upgrade->reload->watch);
    bool is_prepared = (upgrade->answer = open_memory("mcring-answer")) &&
                       (upgrade->errors = open_memory("mcring-errors")) &&
                       (upgrade->state = open_memory("mcring-state")) &&
                       (upgrade->clients = open_memory("mcring-clients")) &&
                       stat(upgrade->program, &upgrade->checked) == 0;
    int error = is_prepared ? spawn_checker(upgrade) : errno;
    if (error == 0)
        return;
    upgrade->checker = 0;
    fail(upgrade, must_format("cannot run %s: %s", upgrade->program, strerror(error)));
}

/* Coming to rest */

/* The new program would take the state there, and lead a second cluster on the same servers.
 * `words` are the name and the endpoints that it has read, if any. */
static char *object_to_cluster(const struct cluster *cluster, struct slice words)
{
    struct slice name = slice_next_word(&words);
    if (!cluster || name.size == 0)
        return NULL;
    if (!slice_equal(name, slice_of(cluster_name(cluster))))
        return must_format("the file has another `cluster.name` than %s; to rename a cluster, "
                           "move out and in again",
                           cluster_name(cluster));
    while (words.size > 0) {
        if (slice_equal(slice_next_word(&words), slice_of(cluster_endpoint(cluster))))
            return NULL;
    }
    return must_format("the file's `cluster.etcd` lacks %s, which is in use; if it is the same "
                       "etcd, send SIGHUP first",
                       cluster_endpoint(cluster));
}

/* Why the new program cannot take over with the file as it is, or NULL. */
static char *object_to_file(const struct upgrade *upgrade)
{
    const struct publisher *publisher = upgrade->reload->publisher;
    char *answer = read_all(upgrade->answer);
    char *own = upgrade_describe_consent(publisher->snapshot->config);
    char *cluster = answer;
    const char *sockets = strsep(&cluster, "\n");
    *strchrnul(own, '\n') = '\0';
    /* A socket that it could not open would be lost, where a reload can go back. */
    char *objection =
        strncmp(sockets, own, SAID_MAX) != 0
            ? must_format("the file changes `listen`, `admin` or `control`; send SIGHUP first")
            : object_to_cluster(publisher->cluster, slice_of(cluster ? cluster : ""));
    free(own);
    free(answer);
    return objection;
}

static void close_tls(struct upgrade *upgrade)
{
    char *objection = object_to_file(upgrade);
    if (objection) {
        fail(upgrade, objection);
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
        abandon(upgrade, "the file has changed since it was checked");
    else if (stat(upgrade->program, &now) != 0 || now.st_ino != upgrade->checked.st_ino ||
             now.st_ctime != upgrade->checked.st_ctime)
        abandon(upgrade, "the program has changed since it was checked");
    else
        upgrade->stage = UPGRADE_READY;
}

/* An exec would wait for a thread that the disk has in its grip. */
static void await_rest(struct upgrade *upgrade, bool is_late)
{
    const struct reload *reload = upgrade->reload;
    bool is_written = recorder_is_idle(upgrade->recorder);
    if (is_written && reload->publisher->snapshot && reload->stage == STAGE_NONE &&
        workers_are_settled(workers_of(upgrade)))
        close_tls(upgrade);
    else if (is_late)
        abandon(upgrade, is_written ? "a reload has not finished in time"
                                    : "the disk of state_dir is too slow");
}

static void advance(struct upgrade *upgrade)
{
    struct workers *workers = workers_of(upgrade);
    int64_t overdue = clock_now() - upgrade->deadline;
    bool is_closing = upgrade->stage == UPGRADE_CLOSING_TLS;
    bool is_quiet = workers_have_obeyed(workers);
    if (upgrade->stage == UPGRADE_IDLE) {
        if (upgrade->is_wanted_again)
            upgrade_start(upgrade);
        return;
    }
    loop_set_timer(upgrade->timer, POLL);
    if (upgrade->stage == UPGRADE_CHECKING)
        await_check(upgrade, overdue >= 0);
    else if (upgrade->stage == UPGRADE_WAITING)
        await_rest(upgrade, overdue >= 0);
    else if (is_closing && (is_quiet || overdue >= 0) && workers->router.job_keys == 0)
        pause_clients(upgrade);
    else if (!is_closing && is_quiet)
        get_ready(upgrade);
    else if (overdue >= (is_closing ? PAUSE_PATIENCE : 0))
        abandon(upgrade,
                "requests that were under way have not finished in time; is a server frozen?");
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
