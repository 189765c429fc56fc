#include "protocol/login.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/reserved.h"

static const struct credentials nobody = {SLICE_INIT(""), SLICE_INIT("")};

static struct credentials split(struct slice text, char separator)
{
    const char *end = text.size > 0 ? memchr(text.data, separator, text.size) : NULL;
    if (!end)
        return nobody;
    struct slice user = slice_between(text.data, end);
    return (struct credentials){user, slice_after(text, user.size + 1)};
}

struct credentials login_read_text(struct slice value)
{
    return split(value, ' ');
}

/* The first part asks to act as another user. Clients fill it in many ways, so it is ignored. */
struct credentials login_read_plain(struct slice message)
{
    return split(split(message, '\0').password, '\0');
}

void login_digest(struct credentials credentials, unsigned char digest[LOGIN_DIGEST_SIZE])
{
    EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    if (!EVP_DigestInit_ex(context, EVP_sha256(), NULL) ||
        !EVP_DigestUpdate(context, credentials.user.data, credentials.user.size) ||
        !EVP_DigestUpdate(context, "", 1) ||
        !EVP_DigestUpdate(context, credentials.password.data, credentials.password.size) ||
        !EVP_DigestFinal_ex(context, digest, NULL))
        abort();
    EVP_MD_CTX_free(context);
}

/* A server without -Y takes this for a set, so the item has expired before anybody can read it. */
char *login_request_new(const char *user, const char *password)
{
    if (!user)
        return NULL;
    return must_format("set " RESERVED_PREFIX "login 0 -1 %zu\r\n%s %s\r\n",
                       strlen(user) + 1 + strlen(password), user, password);
}

/* Such a server may also be too full to store it. */
bool login_has_passed(struct slice reply)
{
    return slice_starts_with(reply, SLICE("STORED")) ||
           slice_starts_with(reply, SLICE("SERVER_ERROR"));
}
