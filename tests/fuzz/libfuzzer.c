/* libFuzzer's entry points. The first argument is --target=NAME, which libFuzzer leaves alone. */
#include "fuzz.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static fuzz_target *target;

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    const struct slice option = SLICE("--target=");
    CHECK(*count > 1 && slice_starts_with(slice_of((*arguments)[1]), option));
    target = fuzz_find((*arguments)[1] + option.size);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target((struct slice){(const char *)data, size});
    return 0;
}
