#include "embed/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"

#define HUGE_PAGE_BYTES (2 * MIB)

int scratch_grow(struct scratch *scratch, size_t bytes)
{
    size_t capacity = bytes + bytes / 8 + 64;

    scratch_free(scratch);
    scratch->data = capacity > bytes ? malloc(capacity) : NULL;
    if (!scratch->data)
        return error_set(-ENOMEM, "out of memory for %zu bytes of a table's scratch space", bytes);
    scratch->capacity = capacity;
    return 0;
}

/* Random reads otherwise slow down as an array grows. Only the huge pages within it are asked for.
 */
static void prefer_huge_pages(void *memory, size_t bytes)
{
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    size_t length = excess_u64(bytes, skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;

    if (length)
        madvise((uint8_t *)memory + skipped, length, MADV_HUGEPAGE);
}

int memory_allocate(void *array, size_t count, size_t element_bytes, const char *purpose)
{
    void *memory = calloc(count ? count : 1, element_bytes);

    if (memory)
        prefer_huge_pages(memory, count * element_bytes);
    memcpy(array, &memory, sizeof(memory));
    return memory ? 0 : error_set(-ENOMEM, "out of memory for %s", purpose);
}

int memory_map(size_t bytes, const char *purpose, uint8_t **memory)
{
    void *mapped =
        mmap(NULL, max_u64(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapped == MAP_FAILED)
        return error_set(-ENOMEM, "out of memory for %zu bytes of %s", bytes, purpose);
    prefer_huge_pages(mapped, bytes);
    *memory = mapped;
    return 0;
}

void memory_unmap(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, max_u64(bytes, 1));
}
