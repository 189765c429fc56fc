#include "net/tls_failure.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>

struct cause {
    long code;
    const char *text;
};

#define UNKNOWN_ISSUER "its certificate has an unknown issuer"
#define OLD_VERSION "it does not speak TLS 1.2 or later"

static const struct cause verdicts[] = {
    {X509_V_ERR_CERT_HAS_EXPIRED, "its certificate has expired"},
    {X509_V_ERR_CERT_NOT_YET_VALID, "its certificate is not valid yet"},
    {X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT, UNKNOWN_ISSUER},
    {X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY, UNKNOWN_ISSUER},
    {X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE, UNKNOWN_ISSUER},
    {X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN, UNKNOWN_ISSUER},
    {X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT, UNKNOWN_ISSUER ": it is self-signed"},
    {0},
};

static const struct cause reasons[] = {
    {SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE, "it sent no client certificate"},
    {SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED, "it requires a client certificate"},
    {SSL_R_TLSV1_ALERT_UNKNOWN_CA, "it refused our certificate for an unknown issuer"},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED, "it refused our certificate as expired"},
    {SSL_R_SSLV3_ALERT_BAD_CERTIFICATE, "it refused our certificate, perhaps for a wrong name"},
    {SSL_R_UNSUPPORTED_PROTOCOL, OLD_VERSION},
    {SSL_R_TLSV1_ALERT_PROTOCOL_VERSION, OLD_VERSION},
    {SSL_R_WRONG_VERSION_NUMBER, "it sent plain text, or something else that is not TLS"},
    {0},
};

static const char *find(const struct cause *causes, long code, const char *otherwise)
{
    while (causes->text && causes->code != code)
        causes++;
    return causes->text ? causes->text : otherwise;
}

const char *tls_failure_describe(SSL *ssl, char text[TLS_FAILURE_SIZE])
{
    unsigned long error = ERR_peek_last_error();
    long verdict = SSL_get_verify_result(ssl);
    const char *cause = ERR_reason_error_string(error);
    const char *name = "";
    if (ERR_GET_REASON(error) != SSL_R_CERTIFICATE_VERIFY_FAILED) {
        cause = find(reasons, ERR_GET_REASON(error), cause ? cause : "OpenSSL gives no reason");
    } else if (verdict == X509_V_ERR_HOSTNAME_MISMATCH ||
               verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
        cause = "its certificate has the wrong name: it is not for ";
        name = X509_VERIFY_PARAM_get0_host(SSL_get0_param(ssl), 0);
    } else {
        cause = find(verdicts, verdict, X509_verify_cert_error_string(verdict));
    }
    (void)snprintf(text, TLS_FAILURE_SIZE, "TLS: %s%s", cause, name ? name : "this IP address");
    return text;
}
