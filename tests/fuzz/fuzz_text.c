/* A client's text requests. */
#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/request_parse.h"
#include "wire.h"

static const struct request_limits limits = {.value = 1000, .line = REQUEST_LINE_MAX + 1000};

/* A part of a request is waited for, or has the result of the whole. */
static void check_cuts(struct slice input, const struct request *request, struct parse whole)
{
    bool is_delimited = whole.size > 0 && whole.size < input.size;
    size_t size = is_delimited ? whole.size : input.size;
    size_t searched = 0;
    for (size_t cut = 0; cut <= size; cut = next_cut(cut, size)) {
        struct slice part = exact_new((struct slice){input.data, cut});
        struct request partial;
        struct parse parse = request_parse(&partial, part, searched, &limits);
        if (parse.status == PARSE_INCOMPLETE) {
            CHECK(cut < size || whole.status == PARSE_INCOMPLETE);
            CHECK(parse.size == 0 || (parse.size == whole.size && parse.size > cut));
            searched = parse.size == 0 ? cut : 0;
        } else {
            CHECK(parse.status == whole.status && parse.error == whole.error);
            CHECK(parse.status == PARSE_FATAL || parse.size == whole.size);
            CHECK(partial.noreply == request->noreply && partial.quiet == request->quiet);
            CHECK(parse.status != PARSE_READY || wire_requests_equal(&partial, request));
        }
        exact_free(part);
    }
}

static void check_copy(const struct request *request)
{
    struct request copy;
    char *room = must_calloc(request_borrowed_size(request), 1);
    request_copy(&copy, room, request);
    CHECK(wire_requests_equal(&copy, request));
    free(room);
}

static void check_forwarding(struct request *request)
{
    check_copy(request);
    if (request->verb->syntax != SYNTAX_KEYS) {
        wire_check_request(request);
        return;
    }
    struct slice keys = request->key;
    do {
        request->key = slice_next_word(&keys);
        wire_check_request(request);
    } while (keys.size > 0);
}

static bool is_one_line(const char *text)
{
    return strcmp(text + strcspn(text, "\r\n"), "\r\n") == 0;
}

void fuzz_text(struct slice input)
{
    for (;;) {
        struct request request;
        struct parse parse = request_parse(&request, input, 0, &limits);
        check_cuts(input, &request, parse);
        if (parse.status == PARSE_INCOMPLETE || parse.status == PARSE_FATAL)
            return;
        if (parse.status == PARSE_READY) {
            CHECK(parse.size <= input.size && input.data[parse.size - 1] == '\n');
            CHECK(!parse.error && request.value.size <= limits.value);
            if (wire_is_forwarded(&request))
                check_forwarding(&request);
        } else {
            CHECK(parse.size > 0 && is_one_line(parse.error));
        }
        if (parse.size >= input.size)
            return;
        input = slice_after(input, parse.size);
    }
}
