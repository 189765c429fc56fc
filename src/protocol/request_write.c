#include "protocol/request_write.h"

#include <openssl/evp.h>

#include "protocol/cas.h"

static char *put_signed(char *to, int32_t number)
{
    if (number < 0)
        *to++ = '-';
    return put_number(to, (uint64_t)(number < 0 ? -(int64_t)number : number));
}

static char *put_number_word(char *to, uint64_t number)
{
    *to = ' ';
    return put_number(to + 1, number);
}

static char *put_exptime_word(char *to, int32_t exptime)
{
    *to = ' ';
    return put_signed(to + 1, exptime);
}

static char *put_key(char *to, const struct request *request)
{
    if (!request->base64)
        return put_slice(to, request->key);
    return to + EVP_EncodeBlock((unsigned char *)to, (const unsigned char *)request->key.data,
                                (int)request->key.size);
}

static char *put_flag(char *to, const struct meta_flag *flag)
{
    *to++ = ' ';
    *to++ = flag->letter;
    switch (flag->argument) {
    case META_TEXT:
        return put_slice(to, flag->text);
    case META_LIFETIME:
        return put_signed(to, flag->lifetime);
    case META_NUMBER:
        return put_number(to, flag->number);
    case META_NONE:
        break;
    }
    return to;
}

/* `E` is left as text by the parser, since only newer servers know it. */
static char *put_cas_flag(char *to, const struct meta_flag *flag, uint64_t cas_offset)
{
    struct meta_flag own = {.letter = flag->letter, .argument = META_NUMBER};
    if (flag->argument == META_NUMBER)
        own.number = flag->number;
    else if (!slice_to_number(flag->text, UINT64_MAX, &own.number))
        return put_flag(to, flag);
    own.number = cas_for_server(own.number, cas_offset);
    return put_flag(to, &own);
}

static char *put_meta_arguments(char *to, const struct request *request, unsigned tag,
                                uint64_t cas_offset)
{
    const struct meta_flag own = {.letter = 'O', .argument = META_NUMBER, .number = tag};
    if (request->verb->sends_value)
        to = put_number_word(to, request->value.size);
    if (request->base64)
        to = put_slice(to, SLICE(" b"));
    if (tag != 0 && !request_flag(request, 'O'))
        to = put_flag(to, &own);
    for (unsigned i = 0; i < request->flag_count; i++) {
        const struct meta_flag *flag = &request->flags[i];
        if (flag->letter == 'C' || flag->letter == 'E')
            to = put_cas_flag(to, flag, cas_offset);
        else
            to = put_flag(to, tag != 0 && flag->letter == 'O' ? &own : flag);
    }
    return to;
}

static char *put_arguments(char *to, const struct request *request, unsigned tag,
                           uint64_t cas_offset)
{
    switch (request->verb->syntax) {
    case SYNTAX_STORE:
        to = put_number_word(to, request->client_flags);
        to = put_exptime_word(to, request->exptime);
        to = put_number_word(to, request->value.size);
        if (request->verb->id == VERB_CAS)
            to = put_number_word(to, cas_for_server(request->number, cas_offset));
        return to;
    case SYNTAX_DELTA:
        return put_number_word(to, request->number);
    case SYNTAX_TOUCH:
        return put_exptime_word(to, request->exptime);
    case SYNTAX_DELETE:
        /* Newer servers would take this key for the option, and not answer. */
        return slice_equal(request->key, SLICE("noreply")) ? put_number_word(to, 0) : to;
    case SYNTAX_FLUSH:
        return request->exptime != 0 ? put_exptime_word(to, request->exptime) : to;
    case SYNTAX_META:
    case SYNTAX_DEBUG:
        return put_meta_arguments(to, request, tag, cas_offset);
    default:
        return to;
    }
}

char *request_write_line(char *to, const struct request *request, unsigned tag, uint64_t cas_offset)
{
    to = put_slice(to, request->verb->name);
    if (request->verb->touches)
        to = put_exptime_word(to, request->exptime);
    if (request->key.size > 0) {
        *to = ' ';
        to = put_key(to + 1, request);
    }
    return put_arguments(to, request, tag, cas_offset);
}

char *request_write_miss(char *to, const struct request *request)
{
    to = put_slice(to, SLICE("EN"));
    for (unsigned i = 0; i < request->flag_count; i++) {
        const struct meta_flag *flag = &request->flags[i];
        if (flag->letter == 'O' || flag->letter == 'k')
            to = put_flag(to, flag);
        if (flag->letter == 'k')
            to = put_slice(put_key(to, request), request->base64 ? SLICE(" b") : SLICE(""));
    }
    return put_slice(to, SLICE("\r\n"));
}
