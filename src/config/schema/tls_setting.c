#include "config/schema/tls_setting.h"

#include <limits.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/address.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/tls_profile.h"
#include "config/schema/tls_context.h"
#include "config/schema/values.h"

/* clang-format off */

static const struct setting listener_members[] = {
    {"cert", VALUE_PATH(config_tls, cert),
     .example = "server.pem", .required = true, .max = PATH_MAX},
    {"key", VALUE_PATH(config_tls, key),
     .example = "server.key", .max = PATH_MAX},
    {"client_ca", VALUE_PATH(config_tls, ca),
     .example = "ca.pem", .max = PATH_MAX},
    {"handshake_timeout", VALUE_DURATION(config_tls, handshake_timeout),
     .fallback = "5s", .min = MILLISECOND, .max = 3600 * SECOND},
    {0},
};

static const struct setting pool_members[] = {
    {"ca", VALUE_PATH(config_tls, ca),
     .example = "ca.pem", .max = PATH_MAX},
    {"cert", VALUE_PATH(config_tls, cert),
     .example = "client.pem", .max = PATH_MAX},
    {"key", VALUE_PATH(config_tls, key),
     .example = "client.key", .max = PATH_MAX},
    {"server_name", VALUE_NAME(config_tls, server_name),
     .example = "cache.example", .max = ADDRESS_HOST_SIZE_MAX},
    {"verify", VALUE_FLAG(config_tls, verify),
     .fallback = "true"},
    {0},
};

/* clang-format on */

/* Describing */

/* Takes `text`. */
static char *append(char *text, const char *key, const char *value)
{
    char *longer = must_format("%s%s%s %s", text, *text ? ", " : "", key, value);
    free(text);
    return longer;
}

static char *describe_members(const struct setting *members, const struct config_tls *tls)
{
    char *text = must(strdup(""));
    for (const struct setting *member = members; member->key; member++) {
        char *value = member->type->describe((const char *)tls + member->offset);
        if (*value)
            text = append(text, member->key, value);
        free(value);
    }
    return text;
}

/* With the start of the certificate's SHA-256 fingerprint, so that a renewal shows as a change. */
static char *describe(const struct setting *members, const struct config_tls *tls)
{
    if (!tls->profile)
        return must(strdup(""));
    char *text = describe_members(members, tls);
    X509 *certificate = SSL_CTX_get0_certificate(tls->profile->context);
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (certificate && X509_digest(certificate, EVP_sha256(), digest, NULL)) {
        char *start =
            must_format("%02X:%02X:%02X:%02X", digest[0], digest[1], digest[2], digest[3]);
        text = append(text, "fingerprint", start);
        free(start);
    }
    char *whole = must_format("{%s}", text);
    free(text);
    return whole;
}

static char *describe_for_listener(const void *value)
{
    return describe(listener_members, value);
}

static char *describe_for_pool(const void *value)
{
    return describe(pool_members, value);
}

/* Reading */

static bool is_host(const char *text)
{
    char *written = must_format(strchr(text, ':') ? "[%s]" : "%s", text);
    struct address address;
    bool is_valid = !address_init(&address, written, NULL);
    free(written);
    if (!is_valid)
        return false;
    /* OpenSSL takes a leading dot for any name below it, and a certificate has no IPv6 zone. */
    is_valid = address.kind != ADDRESS_UNIX && *text != '.' && !strchr(text, '%');
    address_fini(&address);
    return is_valid;
}

static void check_pool_members(const struct config_tls *tls, const struct node *node,
                               struct report *report)
{
    if (tls->key && !node_find(node, "cert"))
        report_error(report, node_position_of(node, "key"),
                     "'key' has no certificate to go with; add cert: client.pem");
    if (tls->server_name && !is_host(tls->server_name))
        report_error(report, node_position_of(node, "server_name"),
                     QUOTED " is not a host name or an IP address; write one, with no port",
                     tls->server_name);
    if (tls->ca && !tls->verify && !report->failed)
        report_warning(report, node_position_of(node, "ca"),
                       "'ca' does nothing while 'verify' is false; remove one of them");
}

static void read_tls(struct reader *reader, const struct setting *setting, struct node *node,
                     void *value)
{
    struct config_tls *tls = value;
    bool is_listener = setting->type == &listener_tls_setting;
    struct setting_type section = {SETTING_SECTION,
                                   .members = is_listener ? listener_members : pool_members};
    struct node defaults = {.position = node->position, .key_position = node->key_position};
    if (node->kind == NODE_TEXT && value_is_off(node->text))
        return;
    if (node->kind == NODE_TEXT && value_is_on(node->text))
        node = &defaults;
    setting_read(reader, &(struct setting){setting->key, .type = &section}, node, tls);
    if (!is_listener)
        check_pool_members(tls, node, reader->report);

    tls->profile = tls_profile_new(tls_context_new(tls, is_listener, node, reader->report),
                                   tls->server_name ? tls->server_name : "");
    tls->profile->handshake_timeout = tls->handshake_timeout;
    char *text = describe_members(section.members, tls);
    tls->profile->digest = XXH3_64bits(text, strlen(text));
    free(text);
}

static void fini_tls(void *value)
{
    struct config_tls *tls = value;
    settings_fini(pool_members, tls); /* They include all that a listener allocates. */
    tls_profile_release(tls->profile);
}

static bool listener_has_key(const char *key)
{
    return setting_find(listener_members, key) != NULL;
}

static bool pool_has_key(const char *key)
{
    return setting_find(pool_members, key) != NULL;
}

const struct setting_type listener_tls_setting = {SETTING_CUSTOM, .read = read_tls,
                                                  .describe = describe_for_listener,
                                                  .fini = fini_tls, .has_key = listener_has_key};
const struct setting_type pool_tls_setting = {SETTING_CUSTOM, .read = read_tls,
                                              .describe = describe_for_pool, .fini = fini_tls,
                                              .has_key = pool_has_key};
