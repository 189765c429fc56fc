/* What the system refuses at moments that a running proxy cannot be brought to. */
#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

#include "admin/viewer.h"
#include "base/log.h"
#include "base/tls_profile.h"
#include "cli/detect/sample.h"
#include "cli/inquiry.h"
#include "net/linger.h"
#include "net/stream.h"
#include "net/tls.h"
#include "proxy/crew.h"
#include "proxy/worker.h"
#include "route/server.h"
#include "upkeep/listing.h"

/* The linker sends these calls here. NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-naming) */
static volatile bool is_out_of_memory;
static volatile bool refuses_events;
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
int __real_event_add(struct event *event, const struct timeval *timeout);
int __wrap_event_add(struct event *event, const struct timeval *timeout);

__attribute__((used)) void *__wrap_malloc(size_t size)
{
    return is_out_of_memory ? NULL : __real_malloc(size);
}

__attribute__((used)) int __wrap_event_add(struct event *event, const struct timeval *timeout)
{
    return refuses_events ? -1 : __real_event_add(event, timeout);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-naming) */

struct scene {
    struct loop loop;
    struct stream stream;
    struct list lingering;
    int near;
    int far;
    struct rlimit descriptors;
};

static void attend(struct task *task)
{
    (void)task;
}

static void on_readable(evutil_socket_t socket, short events, void *argument)
{
    (void)socket, (void)events, (void)argument;
}

static int open_scene(void **state)
{
    struct scene *scene = *state = test_calloc(1, sizeof *scene);
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    scene->near = pair[0];
    scene->far = pair[1];
    assert_true(loop_init(&scene->loop));
    stream_init(&scene->stream, &scene->loop, PHASE_CLIENTS, attend);
    list_init(&scene->lingering);
    return getrlimit(RLIMIT_NOFILE, &scene->descriptors);
}

static int close_scene(void **state)
{
    struct scene *scene = *state;
    is_out_of_memory = refuses_events = false;
    setrlimit(RLIMIT_NOFILE, &scene->descriptors);
    stream_detach(&scene->stream);
    loop_fini(&scene->loop);
    close(scene->near);
    close(scene->far);
    test_free(scene);
    return 0;
}

static void fill_socket(int socket)
{
    static const char bytes[4096];
    while (send(socket, bytes, sizeof bytes, 0) > 0)
        continue;
}

static void open_with_tls(struct scene *scene)
{
    struct tls_profile *profile = tls_profile_new(SSL_CTX_new(TLS_client_method()), "");
    stream_open(&scene->stream, scene->near, profile, on_readable);
    tls_profile_release(profile);
    assert_int_equal(scene->stream.error, 0);
}

static bool is_closed(int descriptor)
{
    return fcntl(descriptor, F_GETFD) < 0;
}

static void a_stream_that_cannot_wait_for_room_fails(void **state)
{
    struct scene *scene = *state;
    stream_open(&scene->stream, scene->near, NULL, on_readable);
    fill_socket(scene->near);
    stream_write(&scene->stream, SLICE("x"), SLICE(""));
    refuses_events = true;
    stream_flush(&scene->stream);
    assert_int_equal(scene->stream.error, ENOMEM);
}

static void a_handshake_that_cannot_wait_for_room_fails(void **state)
{
    struct scene *scene = *state;
    open_with_tls(scene);
    fill_socket(scene->near);
    refuses_events = true;
    tls_on_writable(scene->stream.tls);
    assert_int_equal(scene->stream.error, ENOMEM);
}

static void a_handshake_with_no_memory_for_its_records_fails(void **state)
{
    struct scene *scene = *state;
    open_with_tls(scene);
    is_out_of_memory = true;
    tls_on_writable(scene->stream.tls);
    is_out_of_memory = false;
    assert_int_equal(scene->stream.error, ENOMEM);
}

static void a_socket_that_cannot_be_watched_does_not_linger(void **state)
{
    struct scene *scene = *state;
    fill_socket(scene->near);
    refuses_events = true;
    linger_close(&scene->loop, &scene->lingering, scene->near);
    assert_true(list_is_empty(&scene->lingering) && is_closed(scene->near));
}

static void a_lingering_socket_is_closed_when_its_worker_ends(void **state)
{
    struct scene *scene = *state;
    fill_socket(scene->near);
    linger_close(&scene->loop, &scene->lingering, scene->near);
    assert_false(is_closed(scene->near));
    linger_abandon(&scene->lingering);
    assert_true(list_is_empty(&scene->lingering) && is_closed(scene->near));
}

static void a_viewer_that_is_left_at_the_end_is_closed(void **state)
{
    struct scene *scene = *state;
    struct list viewers;
    list_init(&viewers);
    viewer_start(&viewers, &scene->loop, &(struct crew){0}, scene->near);
    assert_false(is_closed(scene->near));
    viewers_free(&viewers);
    assert_true(list_is_empty(&viewers) && is_closed(scene->near));
}

static void whoever_needs_a_loop_hears_that_descriptors_have_run_out(void **state)
{
    struct scene *scene = *state;
    struct config_server server = {0};
    struct config_pool pool = {.servers = &server, .server_count = 1};
    struct sample sample;
    char *problem = NULL;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, scene->descriptors.rlim_max});

    assert_null(worker_new(NULL));
    assert_int_equal(errno, EMFILE);
    assert_false(sample_init(&sample, &pool, &(struct socket_address){0}));
    assert_int_equal(inquiry_run(&(struct inquiry){0}, &problem), INQUIRY_FAILED);
    assert_string_equal(problem, strerror(EMFILE));
    free(problem);
}

static void on_listing_end(struct listing *listing, enum listing_result result)
{
    assert_int_equal(result, LISTING_FAILED);
    assert_string_equal(listing->reason, strerror(EMFILE));
    function_called();
}

static void a_listing_with_no_descriptor_fails(void **state)
{
    struct scene *scene = *state;
    struct server server = {.address = socket_address_loopback(AF_INET, 1),
                            .dialect.abilities = ABILITIES_ALL};
    struct listing listing = {.on_end = on_listing_end};
    listing_init(&listing, &scene->loop);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, scene->descriptors.rlim_max});

    listing_start(&listing, &(struct endpoint){.server = &server});
    expect_function_call(on_listing_end);
    loop_turn(&scene->loop);
    listing_fini(&listing);
}

static void the_log_goes_on_after_a_line_that_could_not_be_written(void **state)
{
    struct scene *scene = *state;
    int saved = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    log_line(LOG_ERROR, "lost");
    dup2(scene->near, STDERR_FILENO);
    log_line(LOG_ERROR, "kept");
    dup2(saved, STDERR_FILENO);
    close(saved);
    char text[256] = "";
    assert_true(read(scene->far, text, sizeof text - 1) > 0);
    assert_true(strstr(text, "kept") && !strstr(text, "lost"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_scene, close_scene)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_stream_that_cannot_wait_for_room_fails),
        TEST(a_handshake_that_cannot_wait_for_room_fails),
        TEST(a_handshake_with_no_memory_for_its_records_fails),
        TEST(a_socket_that_cannot_be_watched_does_not_linger),
        TEST(a_lingering_socket_is_closed_when_its_worker_ends),
        TEST(a_viewer_that_is_left_at_the_end_is_closed),
        TEST(whoever_needs_a_loop_hears_that_descriptors_have_run_out),
        TEST(a_listing_with_no_descriptor_fails),
        TEST(the_log_goes_on_after_a_line_that_could_not_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
