/* The allocator that OpenSSL is given. It can be set only once, before OpenSSL's first use. */
#include <openssl/crypto.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/alloc.h"

static void openssl_may_ask_for_no_bytes(void **state)
{
    (void)state;
    assert_null(OPENSSL_realloc(OPENSSL_malloc(1), 0));
    assert_false(alloc_openssl_has_failed());
}

int main(void)
{
    alloc_govern_libraries();
    const struct CMUnitTest tests[] = {cmocka_unit_test(openssl_may_ask_for_no_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
