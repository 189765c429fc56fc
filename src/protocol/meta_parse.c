#include "protocol/meta_parse.h"

#include <ctype.h>
#include <openssl/evp.h>

#include "protocol/words.h"

#define ERROR_TOKEN "CLIENT_ERROR bad token in command line format\r\n"
#define ERROR_FLAG "CLIENT_ERROR invalid flag\r\n"
#define ERROR_DUPLICATE "CLIENT_ERROR duplicate flag\r\n"

/* The flags whose argument is checked here. Any other letter passes, so that what a newer
 * memcached adds works too: a server answers one that it does not know with a single error. */
static const struct flag_rule {
    enum meta_argument argument;
    uint64_t max;
    const char *error;
} rules['Z' + 1] = {
    ['N'] = {META_LIFETIME, 0, ERROR_TOKEN},
    ['T'] = {META_LIFETIME, 0, ERROR_TOKEN},
    ['R'] = {META_LIFETIME, 0, ERROR_TOKEN},
    ['C'] = {META_NUMBER, UINT64_MAX, ERROR_TOKEN},
    ['F'] = {META_NUMBER, UINT32_MAX, ERROR_FORMAT},
    ['J'] = {META_NUMBER, UINT64_MAX, "CLIENT_ERROR invalid numeric initial value\r\n"},
    ['D'] = {META_NUMBER, UINT64_MAX, "CLIENT_ERROR invalid numeric delta value\r\n"},
    ['M'] = {META_TEXT, 0, "CLIENT_ERROR incorrect length for M token\r\n"},
};

/* memcached's decoder skips foreign bytes and stops after the first padded group. The key has to
 * be hashed as the server will see it, so this is just as lenient. */
bool meta_decode_key(struct request *request)
{
    unsigned char digits[KEY_SIZE_MAX];
    size_t count = 0;
    for (size_t i = 0; i < request->key.size; i++) {
        unsigned char byte = (unsigned char)request->key.data[i];
        if (isalnum(byte) || byte == '+' || byte == '/' || byte == '=')
            digits[count++] = byte;
    }
    if (count == 0 || count % 4 != 0)
        return false;

    int padding = 0;
    size_t end = 0;
    for (; end < count && (padding == 0 || end % 4 != 0); end++) {
        if (digits[end] == '=') {
            digits[end] = 'A';
            padding++;
        }
    }
    if (padding > 2)
        return false;
    int size = EVP_DecodeBlock((unsigned char *)request->decoded_key, digits, (int)end);
    request->key = (struct slice){request->decoded_key, (size_t)(size - padding)};
    request->base64 = true;
    return true;
}

static bool read_argument(struct meta_flag *flag, const struct flag_rule *rule, struct slice text)
{
    flag->argument = rule->argument;
    if (rule->argument == META_LIFETIME)
        return word_to_lifetime(text, &flag->lifetime);
    if (rule->argument == META_NUMBER)
        return word_to_number(text, rule->max, &flag->number);
    flag->text = text;
    return text.size == 1;
}

static const char *read_flag(struct request *request, struct slice word)
{
    unsigned char letter = (unsigned char)word.data[0];
    if (!isalpha(letter) || memchr(word.data, '\0', word.size))
        return ERROR_FLAG;
    if (letter == 'b')
        return meta_decode_key(request) ? NULL : "CLIENT_ERROR error decoding key\r\n";
    if (letter == 'q') {
        request->quiet = true;
        return NULL;
    }
    /* P and L are hints for proxies, of any length, which servers ignore. */
    if (letter == 'P' || letter == 'L')
        return NULL;

    struct meta_flag *flag = &request->flags[request->flag_count++];
    *flag = (struct meta_flag){.letter = (char)letter, .argument = META_NONE};
    if (islower(letter) || letter == 'I')
        return NULL;
    const struct flag_rule *rule = &rules[letter];
    if (rule->error)
        return read_argument(flag, rule, slice_after(word, 1)) ? NULL : rule->error;
    flag->argument = META_TEXT;
    flag->text = slice_after(word, 1);
    return word.size <= META_TOKEN_MAX || letter == 'O' ? NULL : ERROR_FLAG;
}

/* As in memcached, a repeated or unknown flag is reported before a bad argument. */
static const char *read_flags(struct request *request, const struct slice *words, size_t count)
{
    const char *error = NULL;
    bool seen[0x7f] = {false};
    for (size_t i = 0; i < count; i++) {
        unsigned char letter = (unsigned char)words[i].data[0];
        if (letter >= sizeof seen || seen[letter])
            return ERROR_DUPLICATE;
        seen[letter] = true;
        const char *flag_error = read_flag(request, words[i]);
        if (flag_error && !isalpha(letter))
            return flag_error;
        if (flag_error)
            error = flag_error;
    }
    return error;
}

static const char *check_mode_and_opaque(const struct request *request)
{
    const struct meta_flag *mode = request_flag(request, 'M');
    if (mode && request->verb->id == VERB_MS && !strchr("EAPRS", mode->text.data[0]))
        return "CLIENT_ERROR invalid mode for ms M token\r\n";
    if (mode && request->verb->id == VERB_MA && !strchr("I+D-", mode->text.data[0]))
        return "CLIENT_ERROR invalid mode for ma M token\r\n";
    const struct meta_flag *opaque = request_flag(request, 'O');
    if (opaque && opaque->text.size >= META_TOKEN_MAX)
        return "CLIENT_ERROR opaque token too long\r\n";
    return NULL;
}

const char *meta_parse_flags(struct request *request, struct slice words)
{
    enum verb_id id = request->verb->id;
    struct slice flags[META_FLAGS_MAX];
    size_t count = 0;
    for (struct slice word = slice_next_word(&words); word.size > 0;
         word = slice_next_word(&words)) {
        if (count == META_FLAGS_MAX)
            return id == VERB_MG ? "CLIENT_ERROR options flags are too long\r\n"
                                 : "CLIENT_ERROR options flags too long\r\n";
        flags[count++] = word;
    }
    const char *error = read_flags(request, flags, count);
    if (error && (id == VERB_MD || id == VERB_MA))
        return "CLIENT_ERROR invalid or duplicate flag\r\n";
    return error ? error : check_mode_and_opaque(request);
}
