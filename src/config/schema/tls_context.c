#include "config/schema/tls_context.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

/* The functions that load a file return NULL, or a static "problem; remedy". */
typedef const char *file_loader(SSL_CTX *context, const char *path);

/* Or OpenSSL would ask at the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the type is OpenSSL's. */
static int refuse_passphrase(char *buffer, int size, int is_writing, void *was_asked)
{
    (void)buffer, (void)size, (void)is_writing;
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static EVP_PKEY *read_key(const char *path, bool *has_passphrase)
{
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *key =
        file ? PEM_read_bio_PrivateKey(file, NULL, refuse_passphrase, has_passphrase) : NULL;
    BIO_free(file);
    return key;
}

/* Why OpenSSL has just refused `path` as a certificate. */
static const char *explain_refusal(const char *path)
{
    unsigned long error = ERR_peek_error();
    if (ERR_GET_LIB(error) == ERR_LIB_SSL)
        return "has a key or a signature that is too weak; issue a new certificate";
    bool has_passphrase = false;
    EVP_PKEY *key = read_key(path, &has_passphrase);
    bool has_key = key || has_passphrase;
    EVP_PKEY_free(key);
    if (has_key && ERR_GET_REASON(error) == PEM_R_NO_START_LINE)
        return "has a private key and no certificate; are 'cert' and 'key' swapped?";
    return "is not a whole PEM certificate; give a file with BEGIN CERTIFICATE";
}

static const char *load_certificate(SSL_CTX *context, const char *path)
{
    if (SSL_CTX_use_certificate_chain_file(context, path) != 1)
        return explain_refusal(path);
    if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0)
        return "has expired; renew the certificate";
    if (X509_cmp_current_time(X509_get0_notBefore(SSL_CTX_get0_certificate(context))) > 0)
        return "is not valid yet; check the clock, or keep the old certificate until then";
    return NULL;
}

static const char *load_key(SSL_CTX *context, const char *path)
{
    bool was_asked = false;
    EVP_PKEY *key = read_key(path, &was_asked);
    if (!key)
        return was_asked ? "has a key with a passphrase; remove that with `openssl pkey`"
                         : "has no PEM private key; set 'key' to a file with PRIVATE KEY";
    bool fits = X509_check_private_key(SSL_CTX_get0_certificate(context), key) == 1 &&
                SSL_CTX_use_PrivateKey(context, key) == 1;
    EVP_PKEY_free(key);
    return fits ? NULL
                : "does not match the certificate; give the key that it was issued for, "
                  "and put any intermediates after it";
}

static const char *load_authorities(SSL_CTX *context, const char *path)
{
    if (SSL_CTX_load_verify_file(context, path) != 1)
        return "is not a whole list of PEM certificates; give a file with BEGIN CERTIFICATE";
    return NULL;
}

static const char *load_client_authorities(SSL_CTX *context, const char *path)
{
    const char *problem = load_authorities(context, path);
    /* Clients choose their certificate by these names. */
    if (!problem)
        SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(path));
    return problem;
}

static bool load(SSL_CTX *context, file_loader *loader, const char *path, struct position position,
                 struct report *report)
{
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0) {
        report_error(report, position, "cannot read '%s': %s; check the path, and who may read it",
                     path, strerror(errno));
        return false;
    }
    ERR_clear_error();
    const char *problem =
        S_ISREG(status.st_mode) ? loader(context, path) : "is not a file; give a PEM file";
    unsigned long error = ERR_peek_error();
    ERR_clear_error();
    if (problem && ERR_SYSTEM_ERROR(error))
        report_error(report, position, "cannot read '%s': %s; try again", path,
                     strerror(ERR_GET_REASON(error)));
    else if (problem)
        report_error(report, position, "'%s' %s", path, problem);
    return !problem;
}

static SSL_CTX *start_context(bool is_listener)
{
    SSL_CTX *context = must(SSL_CTX_new(is_listener ? TLS_server_method() : TLS_client_method()));
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* The protocol frames its own messages, so a bare close cuts none short unnoticed. No session
     * is resumed, so every connection is judged by today's certificates. */
    SSL_CTX_set_options(context,
                        SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
    return context;
}

SSL_CTX *tls_context_new(const struct config_tls *tls, bool is_listener, const struct node *node,
                         struct report *report)
{
    SSL_CTX *context = start_context(is_listener);
    bool has_key = node_find(node, "key") != NULL;
    const char *key = has_key ? tls->key : tls->cert; /* NULL after a mistake */
    if (tls->cert &&
        load(context, load_certificate, tls->cert, node_position_of(node, "cert"), report) && key)
        load(context, load_key, key, node_position_of(node, has_key ? "key" : "cert"), report);

    if (tls->ca) {
        load(context, is_listener ? load_client_authorities : load_authorities, tls->ca,
             node_position_of(node, is_listener ? "client_ca" : "ca"), report);
        /* Whatever the file lists is trusted, though it is not a root. */
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    } else if (tls->verify) {
        SSL_CTX_set_default_verify_paths(context);
    }
    if (is_listener ? tls->ca != NULL : tls->verify)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return context;
}
