/* `mcring health`: asks a running proxy for /healthz, where there is no curl to do it. */
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/slice.h"
#include "cli/command.h"
#include "config/schema/addresses.h"
#include "config/schema/values.h"

/* Within the five seconds that the image allows its health check. */
#define PATIENCE_SECONDS 3
#define ANSWER_SIZE_MAX (16 << 10)

struct answer {
    struct event_base *base;
    bool has_ended;
    int status; /* 0 if there was no HTTP answer */
    char first_line[200];
};

static void on_answer(struct evhttp_request *request, void *argument)
{
    struct answer *answer = argument;
    answer->has_ended = true;
    event_base_loopexit(answer->base, NULL);
    if (!request)
        return;
    answer->status = evhttp_request_get_response_code(request);
    evbuffer_remove(evhttp_request_get_input_buffer(request), answer->first_line,
                    sizeof answer->first_line - 1);
    answer->first_line[strcspn(answer->first_line, "\r\n")] = '\0';
}

static struct answer ask(const char *host, uint16_t port, const char *host_header)
{
    struct answer answer = {.base = must(event_base_new())};
    struct evhttp_connection *connection =
        must(evhttp_connection_base_new(answer.base, NULL, host, port));
    evhttp_connection_set_max_headers_size(connection, ANSWER_SIZE_MAX);
    evhttp_connection_set_max_body_size(connection, ANSWER_SIZE_MAX);
    struct evhttp_request *request = must(evhttp_request_new(on_answer, &answer));
    evhttp_add_header(evhttp_request_get_output_headers(request), "Host", host_header);
    event_base_loopexit(answer.base, &(struct timeval){.tv_sec = PATIENCE_SECONDS});
    /* A failure to connect comes to on_answer. */
    evhttp_make_request(connection, request, EVHTTP_REQ_GET, "/healthz");
    event_base_dispatch(answer.base);
    evhttp_connection_free(connection);
    event_base_free(answer.base);
    return answer;
}

static bool is_healthy(const struct address *address)
{
    uint16_t port = address->has_port ? address->port : ADMIN_PORT;
    char *place =
        address->has_port ? must(strdup(address->text)) : must_format("%s:%u", address->text, port);
    /* The kernel takes a connection to 0.0.0.0 or :: to loopback. */
    struct answer answer = ask(address->host, port, place);
    if (answer.status == HTTP_OK)
        command_print("%s", answer.first_line);
    else if (answer.status != 0)
        command_complain("%s answered %d: %s", place, answer.status, answer.first_line);
    else if (!answer.has_ended)
        command_complain("%s did not answer within %ds", place, PATIENCE_SECONDS);
    else
        command_complain("no admin pages at %s; is the proxy running, with that as its `admin`?",
                         place);
    free(place);
    return answer.status == HTTP_OK;
}

static const char *read_address(struct address *address, const char *text)
{
    if (value_is_off(text))
        return "the admin pages are off; turn them on to check the proxy's health";
    const char *mistake = address_find_admin_mistake(text);
    if (mistake)
        return mistake;
    const char *problem = address_init(address, text, NULL);
    if (problem || address->kind == ADDRESS_IP || address_is_localhost(address))
        return problem;
    address_fini(address);
    return "write the IP address of the admin pages, as in 127.0.0.1:9150";
}

static int health(const struct arguments *arguments)
{
    const char *given = arguments->operand_count ? arguments->operands[0] : getenv("MCRING_ADMIN");
    struct slice word = slice_trim(slice_of(given ? given : ""));
    char *text = must(word.size > 0 ? strndup(word.data, word.size) : strdup("127.0.0.1"));
    struct address address;
    const char *problem = read_address(&address, text);
    if (problem)
        command_complain("cannot ask '%s': %s", text, problem);
    free(text);
    /* Not EXIT_USAGE, since Docker reserves 2 in a health check. */
    if (problem)
        return EXIT_FAILURE;
    bool passed = is_healthy(&address);
    address_fini(&address);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_health = {
    .name = "health",
    .summary = "ask a running proxy whether it is healthy",
    .usage = "Usage: mcring health [ADDRESS]\n"
             "\n"
             "Asks the admin pages for /healthz, and exits 0 if the proxy's workers are turning.\n"
             "The address defaults to MCRING_ADMIN, or else 127.0.0.1:9150.\n",
    .operands = {0, 1, "one address, as in `mcring health 127.0.0.1:9150`"},
    .run = health,
};
