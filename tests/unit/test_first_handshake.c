/* OpenSSL does some work once, at first need, and keeps a failure of it. None of that may be left
 * to a handshake, which can run out of memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/tls_profile.h"
#include "config/config.h"

#define POOL "pools:\n  main:\n    servers: a.example\n"
#define LISTENER POOL "listen: {address: '127.0.0.1:1', tls: {cert: ca.pem, client_ca: ca.pem}}\n"
/* Each algorithm takes more allocations than this to list. */
#define STRIDE 7

static char directory[] = "/tmp/mcring-test-XXXXXX";
/* The allocations before one fails, and below 0 once it has. */
static long allowed = LONG_MAX;
static bool is_endless; /* all later ones fail too */

static void *scarce_realloc(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    allowed--;
    return allowed == -1 || (allowed < 0 && is_endless) ? NULL : realloc(old, size);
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
    is_endless = true;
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

static bool answers_hello(SSL_CTX *listener, SSL_CTX *caller, long allocations, bool *ran_out)
{
    SSL *server = SSL_new(listener);
    SSL *client = SSL_new(caller);
    BIO *near, *far;
    BIO_new_bio_pair(&near, 0, &far, 0);
    SSL_set_bio(server, near, near);
    SSL_set_bio(client, far, far);
    SSL_connect(client);
    ERR_clear_error();
    allowed = allocations;
    int result = SSL_accept(server);
    *ran_out = allowed < 0;
    allowed = LONG_MAX;
    bool has_answered = SSL_get_error(server, result) == SSL_ERROR_WANT_READ;
    SSL_free(client);
    SSL_free(server);
    return has_answered;
}

/* Each turn has a process of its own, since the lists of algorithms last as long as that. */
static void algorithms_outlast_a_shortage(void **state)
{
    (void)state;
    enum {
        RAN_OUT,
        HAD_ENOUGH,
        BROKEN
    };
    is_endless = false;
    struct config *config = load(LISTENER);
    SSL_CTX *listener = config->listeners[0].tls.profile->context;
    SSL_CTX *caller = SSL_CTX_new(TLS_client_method());
    int status = 0;
    long allocations;
    for (allocations = 0; status == 0; allocations += STRIDE) {
        if (fork() == 0) {
            bool ran_out;
            answers_hello(listener, caller, allocations, &ran_out);
            if (!answers_hello(listener, caller, LONG_MAX, &(bool){false}))
                _exit(BROKEN);
            _exit(ran_out ? RAN_OUT : HAD_ENOUGH);
        }
        assert_true(wait(&status) > 0);
    }
    assert_int_equal(status, W_EXITCODE(HAD_ENOUGH, 0));
    assert_true(allocations > STRIDE);
    SSL_CTX_free(caller);
    config_free(config);
}

int main(void)
{
    CRYPTO_set_mem_functions(scarce_malloc, scarce_realloc, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(algorithms_outlast_a_shortage),
        cmocka_unit_test_prestate(trust_outlasts_a_shortage, POOL "    tls: {ca: ca.pem}\n"),
        cmocka_unit_test_prestate(trust_outlasts_a_shortage, POOL "    tls: true\n"),
        cmocka_unit_test_prestate(trust_outlasts_a_shortage, LISTENER),
    };
    return cmocka_run_group_tests(tests, write_identity, remove_files);
}
