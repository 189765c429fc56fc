#include "client/parcel.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/slice.h"

#define LINE_SIZE_MAX 256
#define FIELDS 6

void parcel_write_head(FILE *out, const struct parcel *parcel)
{
    fcntl(parcel->socket, F_SETFD, 0);
    fprintf(out, "%d %d %d %zu %zu %zu", parcel->socket, parcel->listener, (int)parcel->protocol,
            parcel->skip, parcel->input_size, parcel->output_size);
    for (size_t i = 0; parcel->has_login && i < sizeof parcel->login; i++)
        fprintf(out, i == 0 ? " %02x" : "%02x", parcel->login[i]);
    fputc('\n', out);
}

static size_t bytes_left(FILE *in)
{
    long at = ftell(in);
    long end = fseek(in, 0, SEEK_END) == 0 ? ftell(in) : at;
    return fseek(in, at, SEEK_SET) == 0 ? (size_t)(end - at) : 0;
}

struct parcel *parcel_read(FILE *in)
{
    static const uint64_t limits[FIELDS] = {INT32_MAX, INT32_MAX,    PARCEL_ENDED,
                                            SIZE_MAX,  SIZE_MAX / 4, SIZE_MAX / 4};
    char text[LINE_SIZE_MAX];
    uint64_t fields[FIELDS];
    struct slice line = slice_trim(slice_of(fgets(text, sizeof text, in) ? text : ""));
    for (size_t i = 0; i < FIELDS; i++) {
        if (!slice_to_number(slice_next_word(&line), limits[i], &fields[i]))
            return NULL;
    }
    size_t size = fields[4] + fields[5];
    if (size > BUFSIZ && size > bytes_left(in))
        return NULL;
    struct parcel *parcel = must(malloc(sizeof *parcel + size));
    *parcel = (struct parcel){(int)fields[0],    (int)fields[1], (enum parcel_protocol)fields[2],
                              fields[3],         fields[4],      fields[5],
                              .has_login = false};
    struct slice login = slice_next_word(&line);
    text[strcspn(text, "\n")] = '\0';
    parcel->has_login =
        login.size == 2 * sizeof parcel->login &&
        OPENSSL_hexstr2buf_ex(parcel->login, sizeof parcel->login, NULL, login.data, '\0');
    fcntl(parcel->socket, F_SETFD, FD_CLOEXEC);
    if (fread(parcel->bytes, 1, size, in) == size)
        return parcel;
    free(parcel);
    return NULL;
}
