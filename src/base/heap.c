#include "base/heap.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/inlining.h"
#include "base/prefetch.h"

#define SMALLEST_BITS 6
#define SMALLEST (1U << SMALLEST_BITS)

/* Recycling would hide a use after free from AddressSanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define SPARE_MAX 0
#else
#define SPARE_MAX (4U << 20)
#endif

struct heap_spare {
    struct heap_spare *next;
};

struct size_class {
    unsigned index;
    size_t size;
};

/* Four classes to each power of two, so that at most a fifth is wasted. */
static ALWAYS_INLINE struct size_class classify(size_t size)
{
    if (size <= SMALLEST)
        return (struct size_class){0, SMALLEST};
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(size - 1);
    size_t quarters = (size - 1) >> (top_bit - 2);
    return (struct size_class){(top_bit - SMALLEST_BITS) * 4 + (unsigned)(quarters - 3),
                               (quarters + 1) << (top_bit - 2)};
}

size_t heap_round(size_t size)
{
    return classify(size).size;
}

ALWAYS_INLINE void *heap_try_get(struct heap *heap, size_t size)
{
    struct size_class class = classify(size);
    struct heap_spare *memory = class.index < HEAP_CLASSES ? heap->spares[class.index] : NULL;
    if (memory) {
        heap->spares[class.index] = memory->next;
        prefetch(memory->next);
        heap->spare -= class.size;
    } else {
        memory = malloc(class.size);
        if (!memory)
            return NULL;
    }
    heap->used += class.size;
    if (heap->used > heap->peak)
        heap->peak = heap->used;
    return memory;
}

ALWAYS_INLINE void *heap_get(struct heap *heap, size_t size)
{
    return must(heap_try_get(heap, size));
}

ALWAYS_INLINE void heap_put(struct heap *heap, void *memory, size_t size)
{
    struct size_class class = classify(size);
    heap->used -= class.size;
    if (class.index >= HEAP_CLASSES || heap->spare + class.size > SPARE_MAX) {
        free(memory);
        return;
    }
    struct heap_spare *spare = memory;
    spare->next = heap->spares[class.index];
    heap->spares[class.index] = spare;
    heap->spare += class.size;
}

void heap_trim(struct heap *heap)
{
    for (unsigned i = 0; i < HEAP_CLASSES; i++) {
        while (heap->spares[i]) {
            struct heap_spare *spare = heap->spares[i];
            heap->spares[i] = spare->next;
            free(spare);
        }
    }
    heap->spare = 0;
    heap->peak = heap->used;
    malloc_trim(0);
}
