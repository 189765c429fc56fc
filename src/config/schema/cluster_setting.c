#include "config/schema/cluster_setting.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/config.h"
#include "config/schema/values.h"

#define ETCD_PORT 2379
#define URL_REMEDY "; write a URL such as http://etcd-1.example:2379"

/* The name */

static void read_name(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    const char *end = node->text;
    while (isalnum((unsigned char)*end) || (*end && strchr("._-", *end)))
        end++;
    if (*end)
        report_error(reader->report, node->position,
                     "a cluster cannot be named " QUOTED
                     "; use only ASCII letters, digits, '.', '_' and '-'",
                     node->text);
    else
        value_name.read(reader, setting, node, value);
}

static char *describe_name(const void *value)
{
    return value_name.describe(value);
}

static void fini_name(void *value)
{
    value_name.fini(value);
}

const struct setting_type cluster_name_setting = {
    .read = read_name, .describe = describe_name, .fini = fini_name};

/* The endpoints. No message quotes a URL, since it may have a password. */

static const char *find_mistake(const char *url)
{
    static const struct {
        const char *pattern;
        const char *problem;
    } mistakes[] = {
        {"*@*", "a URL cannot have a user or a password; move them to 'login'"},
        {"*://*://*", "this is more than one URL; separate them by commas"},
        {"*://*/?*", "etcd's URL has no path; remove what follows the host and the port"},
        {"*://*[?#]*", "etcd's URL has no query; remove what follows the host and the port"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        if (fnmatch(mistakes[i].pattern, url, 0) == 0)
            return mistakes[i].problem;
    }
    if (!strstr(url, "://"))
        return "the URL has no scheme; put http:// or https:// before the host";
    if (fnmatch("http://*", url, FNM_CASEFOLD) != 0 && fnmatch("https://*", url, FNM_CASEFOLD) != 0)
        return "the URL's scheme is neither http nor https" URL_REMEDY;
    return NULL;
}

/* Returns false after an error. */
static bool read_address(struct address *address, const struct node *node, struct report *report)
{
    const char *start = strstr(node->text, "://") + strlen("://");
    char *text = must(strndup(start, strcspn(start, "/")));
    const char *problem = address_init(address, text, NULL);
    free(text);
    if (!problem && address->kind == ADDRESS_UNIX) {
        address_fini(address);
        problem = "etcd cannot be reached by a unix socket";
    }
    /* An address's own remedy would not be a URL. */
    if (problem)
        report_error(report, node->position, "bad URL: %.*s" URL_REMEDY, (int)strcspn(problem, ";"),
                     problem);
    return !problem;
}

static void read_url(struct config_etcd *etcd, const struct node *node, struct report *report)
{
    const char *mistake = node->kind == NODE_TEXT ? find_mistake(node->text)
                                                  : "each entry of 'etcd' is one URL" URL_REMEDY;
    if (mistake && node->kind != NODE_INVALID)
        report_error(report, node->position, "%s", mistake);
    if (mistake || !read_address(&etcd->address, node, report))
        return;
    etcd->url = must(strdup(node->text));
    etcd->is_https = strncasecmp(node->text, "https:", strlen("https:")) == 0;
    if (!etcd->address.has_port)
        etcd->address.port = ETCD_PORT;
    if (etcd->address.kind == ADDRESS_IP)
        socket_address_set_port(&etcd->address.socket, etcd->address.port);
}

static void read_etcd(struct reader *reader, const struct setting *setting, struct node *node,
                      void *value)
{
    struct config_cluster *cluster = value;
    if (node->kind == NODE_TEXT)
        node_split(node);
    else if (node->kind == NODE_MAPPING)
        node_wrap(node, NULL);
    if (node->count == 0 || node->count > setting->max) {
        report_error(reader->report, node->key_position,
                     "'etcd' has %zu URLs; give from 1 to %u, as in etcd: %s", node->count,
                     (unsigned)setting->max, setting->example);
        return;
    }
    cluster->etcd = must_calloc(node->count, sizeof *cluster->etcd);
    cluster->etcd_count = node->count;
    for (size_t i = 0; i < node->count; i++)
        read_url(&cluster->etcd[i], &node->children[i], reader->report);
}

static char *describe_etcd(const void *value)
{
    const struct config_cluster *cluster = value;
    char *urls = NULL;
    for (size_t i = 0; i < cluster->etcd_count; i++)
        urls = must_list(urls, cluster->etcd[i].url);
    return urls ? urls : must(strdup(""));
}

static void fini_etcd(void *value)
{
    struct config_cluster *cluster = value;
    for (size_t i = 0; i < cluster->etcd_count; i++) {
        free(cluster->etcd[i].url);
        address_fini(&cluster->etcd[i].address);
    }
    free(cluster->etcd);
}

const struct setting_type cluster_etcd_setting = {SETTING_CUSTOM, .read = read_etcd,
                                                  .describe = describe_etcd, .fini = fini_etcd};
