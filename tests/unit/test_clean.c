/* A race with the control thread that is too narrow for a running proxy to be brought to. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/clean.h"
#include "route/server.h"

/* Its purge ends as soon as its lock is next free. */
static struct journal *volatile purged;

/* The linker sends these calls here. NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-naming) */
int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex);

__attribute__((used)) int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    int result = __real_pthread_mutex_unlock(mutex);
    struct journal *journal = purged;
    purged = NULL;
    if (journal)
        journal_note_purged(journal, journal_summarise(journal).ticket);
    return result;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-naming) */

static void go_on(struct errand *errand)
{
    assert_true(errand->is_home_clean);
    function_called();
}

/* Other requests no longer take the key's lock, so a delete could land after a new write. The
 * errand has no router, and could not send one. */
static void a_key_is_not_deleted_once_its_purge_has_ended(void **state)
{
    (void)state;
    struct journal_budget budget = {.limit = SIZE_MAX};
    struct socket_address address = socket_address_loopback(AF_INET, 1);
    struct endpoint endpoint = {.server = server_new(&address, 1, &budget)};
    struct routing routing = {.endpoints = &endpoint};
    struct call owner = {.key = SLICE("k")};
    struct errand errand = {.routing = &routing, .owner = &owner, .keeps_key = true};
    journal_mark_all(endpoint.server->journal);
    assert_int_equal(errand_check(&errand, 0), JOURNAL_STALE);

    purged = endpoint.server->journal;
    expect_function_call(go_on);
    clean_home(&errand, go_on);
    assert_false(endpoint.server->journal_roles);
    server_release(endpoint.server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_is_not_deleted_once_its_purge_has_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
