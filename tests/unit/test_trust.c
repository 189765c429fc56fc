/* A certificate that a `tls` setting trusts stays trusted after a verification that ran out of
 * memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <limits.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/tls_profile.h"
#include "config/config.h"

#define POOL "pools:\n  main:\n    servers: a.example\n"

static char directory[] = "/tmp/mcring-test-XXXXXX";
static long allowed = LONG_MAX; /* allocations, and below 0 once one has failed */

static void *scarce_realloc(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return --allowed < 0 ? NULL : realloc(old, size);
}

static void *scarce_malloc(size_t size, const char *file, int line)
{
    return scarce_realloc(NULL, size, file, line);
}

/* One self-signed certificate and its key serve as every side's. */
static int write_identity(void **state)
{
    (void)state;
    assert_int_equal(chdir(mkdtemp(directory)), 0);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_EXTENSION *is_ca = X509V3_EXT_conf_nid(NULL, NULL, NID_basic_constraints, "CA:TRUE");
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const unsigned char *)"ca", -1, -1, 0);
    X509_set_issuer_name(certificate, name);
    X509_set_version(certificate, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    X509_add_ext(certificate, is_ca, -1);
    assert_true(X509_sign(certificate, key, EVP_sha256()));

    BIO *file = BIO_new_file("ca.pem", "w");
    assert_true(PEM_write_bio_X509(file, certificate));
    assert_true(PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    BIO_free(file);
    X509_EXTENSION_free(is_ca);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return setenv("SSL_CERT_FILE", "ca.pem", true);
}

static int remove_files(void **state)
{
    (void)state;
    return unlink("ca.pem") || unlink("mcring.yaml") || rmdir(directory);
}

static struct config *load(const char *text)
{
    BIO *file = BIO_new_file("mcring.yaml", "w");
    assert_true(BIO_puts(file, text) > 0);
    BIO_free(file);
    struct config_notes notes = {0};
    struct config *config = config_load(&(struct config_source){.path = "mcring.yaml"}, &notes);
    if (!config)
        fail_msg("%s", notes.notes[0].text);
    config_notes_fini(&notes);
    return config;
}

/* With no more than `allocations`. The peer's copy is new each time, as in a handshake. */
static bool verifies(const struct tls_profile *profile, long allocations, bool *ran_out)
{
    BIO *file = BIO_new_file("ca.pem", "r");
    X509 *peer = PEM_read_bio_X509(file, NULL, NULL, NULL);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    assert_true(X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(profile->context), peer, NULL));
    allowed = allocations;
    bool is_trusted = X509_verify_cert(check) == 1;
    *ran_out = allowed < 0;
    allowed = LONG_MAX;
    X509_STORE_CTX_free(check);
    X509_free(peer);
    BIO_free(file);
    return is_trusted;
}

static void trust_outlasts_a_shortage(void **state)
{
    bool ran_out = true;
    long allocations;
    for (allocations = 0; ran_out; allocations++) {
        struct config *config = load(*state);
        const struct tls_profile *profile = config->pools[0].tls.profile;
        if (!profile)
            profile = config->listeners[0].tls.profile;
        verifies(profile, allocations, &ran_out);
        assert_true(verifies(profile, LONG_MAX, &(bool){false}));
        config_free(config);
    }
    assert_true(allocations > 1);
}

int main(void)
{
    CRYPTO_set_mem_functions(scarce_malloc, scarce_realloc, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(trust_outlasts_a_shortage, POOL "    tls: {ca: ca.pem}\n"),
        cmocka_unit_test_prestate(trust_outlasts_a_shortage, POOL "    tls: true\n"),
        cmocka_unit_test_prestate(
            trust_outlasts_a_shortage,
            POOL "listen: {address: '127.0.0.1:1', tls: {cert: ca.pem, client_ca: ca.pem}}\n"),
    };
    return cmocka_run_group_tests(tests, write_identity, remove_files);
}
