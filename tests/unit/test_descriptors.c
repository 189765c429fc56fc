/* Descriptors that run out, or are left open, at moments that a running proxy cannot be brought to.
 */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

#include "admin/viewer.h"
#include "background/listing.h"
#include "base/log.h"
#include "cli/detect/sample.h"
#include "net/inquiry.h"
#include "net/linger.h"
#include "server/server.h"
#include "worker/workers.h"

struct scene {
    struct loop loop;
    struct list lingering;
    int near;
    int far;
    struct rlimit descriptors;
};

static int open_scene(void **state)
{
    struct scene *scene = *state = test_calloc(1, sizeof *scene);
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    scene->near = pair[0];
    scene->far = pair[1];
    assert_true(loop_init(&scene->loop));
    list_init(&scene->lingering);
    return getrlimit(RLIMIT_NOFILE, &scene->descriptors);
}

static int close_scene(void **state)
{
    struct scene *scene = *state;
    setrlimit(RLIMIT_NOFILE, &scene->descriptors);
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

static bool is_closed(int descriptor)
{
    return fcntl(descriptor, F_GETFD) < 0;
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
    viewer_start(&viewers, &scene->loop, &(struct workers){0}, scene->near, 0, false);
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
    struct inquiry inquiry = {0};
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, scene->descriptors.rlim_max});

    assert_null(workers_new(&scene->loop, 1, NULL, NULL));
    assert_int_equal(errno, EMFILE);
    assert_false(sample_init(&sample, &pool, &(struct socket_address){0}));
    assert_int_equal(inquiry_run(&inquiry, NULL, NULL, NULL), INQUIRY_FAILED);
    assert_string_equal(inquiry.problem, strerror(EMFILE));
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
        TEST(a_lingering_socket_is_closed_when_its_worker_ends),
        TEST(a_viewer_that_is_left_at_the_end_is_closed),
        TEST(whoever_needs_a_loop_hears_that_descriptors_have_run_out),
        TEST(a_listing_with_no_descriptor_fails),
        TEST(the_log_goes_on_after_a_line_that_could_not_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
