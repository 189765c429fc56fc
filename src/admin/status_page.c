#include "admin/status_page.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "admin/status_page_html.h"
#include "base/alloc.h"
#include "base/slice.h"

struct digest {
    unsigned char base64[(SHA256_DIGEST_LENGTH + 2) / 3 * 4 + 1];
};

static const char html[] = STATUS_PAGE_HTML;

void status_page_write(FILE *out, const struct status *status)
{
    (void)status;
    fputs(html, out);
}

/* Of what the page has between two tags. */
static struct digest digest_between(const char *opening, const char *closing)
{
    const char *start = strstr(html, opening) + strlen(opening);
    struct slice text = slice_between(start, strstr(start, closing));
    unsigned char hash[SHA256_DIGEST_LENGTH];
    must(SHA256((const unsigned char *)text.data, text.size, hash));
    struct digest digest;
    EVP_EncodeBlock(digest.base64, hash, sizeof hash);
    return digest;
}

char *status_page_policy(void)
{
    struct digest style = digest_between("<style>", "</style>");
    struct digest script = digest_between("<script>", "</script>");
    return must_format("default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; "
                       "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
                       "frame-ancestors 'none'; require-trusted-types-for 'script'",
                       style.base64, script.base64);
}
