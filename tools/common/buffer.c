#include "common/buffer.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "common/report.h"
#include "ctrl/launcher.h"

/* The few calls of the CUDA driver API that the tools make. Each returns 0 on success. */
static struct {
    int (*init)(unsigned flags);
    int (*error_string)(int code, const char **text);
    int (*device_count)(int *count);
    int (*device_get)(int *device, int ordinal);
    int (*context_retain)(void **context, int device);
    int (*context_set)(void *context);
    int (*synchronize)(void);
    int (*allocate)(uint64_t *pointer, size_t size);
    int (*free)(uint64_t pointer);
    int (*copy_in)(uint64_t target, const void *source, size_t length);
    int (*copy_out)(void *target, uint64_t source, size_t length);
    int (*copy)(uint64_t target, uint64_t source, size_t length, void *stream);
    void *context;
} cuda;

static const struct {
    const char *name;
    void *slot;
} cuda_symbols[] = {
    {"cuInit", &cuda.init},
    {"cuGetErrorString", &cuda.error_string},
    {"cuDeviceGetCount", &cuda.device_count},
    {"cuDeviceGet", &cuda.device_get},
    {"cuDevicePrimaryCtxRetain", &cuda.context_retain},
    {"cuCtxSetCurrent", &cuda.context_set},
    {"cuCtxSynchronize", &cuda.synchronize},
    {"cuMemAlloc_v2", &cuda.allocate},
    {"cuMemFree_v2", &cuda.free},
    {"cuMemcpyHtoD_v2", &cuda.copy_in},
    {"cuMemcpyDtoH_v2", &cuda.copy_out},
    {"cuMemcpyAsync", &cuda.copy},
};

static int cuda_checked(int code, const char *what)
{
    const char *text = NULL;

    if (code == 0)
        return 0;
    cuda.error_string(code, &text);
    return error_set(-EIO, "%s: %s (CUDA error %d)", what, text ? text : "unknown", code);
}

static int load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    if (!library)
        return error_set(-ENODEV, "the NVIDIA driver is not installed (%s)", dlerror());
    for (size_t i = 0; i < ARRAY_LENGTH(cuda_symbols); i++) {
        void *symbol = dlsym(library, cuda_symbols[i].name);

        if (!symbol)
            return error_set(-ENODEV, "the NVIDIA driver lacks %s", cuda_symbols[i].name);
        memcpy(cuda_symbols[i].slot, &symbol, sizeof(symbol));
    }
    return cuda_checked(cuda.init(0), "the NVIDIA driver does not start");
}

static int open_gpu(unsigned ordinal)
{
    int count = 0;
    int gpu = 0;
    int code;

    if (cuda.device_count(&count) != 0 || count == 0)
        return error_set(-ENODEV, "the NVIDIA driver sees none");
    code = cuda.device_get(&gpu, (int)(ordinal % (unsigned)count));
    if (code == 0)
        code = cuda.context_retain(&cuda.context, gpu);
    if (code == 0)
        code = cuda.context_set(cuda.context);
    return cuda_checked(code, "cannot open it");
}

int device_open(enum device device, unsigned ordinal)
{
    if (device == DEVICE_CUDA && (load_driver() < 0 || open_gpu(ordinal) < 0))
        return error_set(-ENODEV, "--device cuda needs a GPU, but %s: use --device cpu",
                         error_text());
    return 0;
}

int device_open_for_rank(enum device device, int rank)
{
    static const char *const names[] = {LAUNCHER_LOCAL_RANK_VARIABLES};

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        const char *value = getenv(names[i]);

        if (value && *value)
            return device_open(device, (unsigned)strtoul(value, NULL, 10));
    }
    return device_open(device, (unsigned)rank);
}

int device_synchronize(enum device device)
{
    if (device == DEVICE_CPU)
        return 0;
    cuda.context_set(cuda.context);
    return cuda_checked(cuda.synchronize(), "the GPU failed");
}

/* The kernel may promise more than it has, and would kill the process when it is touched. */
static uint8_t *allocate_on_host(size_t size)
{
    void *memory;

    if (size / (size_t)sysconf(_SC_PAGESIZE) >= (size_t)sysconf(_SC_PHYS_PAGES))
        return NULL;
    memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static uint8_t *allocate_on_gpu(size_t size)
{
    uint64_t pointer = 0;

    cuda.context_set(cuda.context);
    return cuda.allocate(&pointer, size) == 0 ? (uint8_t *)(uintptr_t)pointer : NULL;
}

int buffer_allocate(struct buffer *buffer, enum device device, size_t size)
{
    char text[REPORT_BYTES_TEXT_MAX];
    size_t room = max_u64(size, 1);

    *buffer = (struct buffer){.size = size, .device = device};
    buffer->data = device == DEVICE_CPU ? allocate_on_host(room) : allocate_on_gpu(room);
    if (!buffer->data)
        return error_set(-ENOMEM, "cannot allocate %s of %s memory: use a smaller size",
                         report_bytes(size, text), device == DEVICE_CPU ? "host" : "GPU");
    return 0;
}

void buffer_free(struct buffer *buffer)
{
    if (!buffer->data)
        return;
    if (buffer->device == DEVICE_CPU) {
        munmap(buffer->data, max_u64(buffer->size, 1));
    } else {
        cuda.context_set(cuda.context);
        cuda.free((uintptr_t)buffer->data);
    }
    buffer->data = NULL;
}

int buffer_write(const struct buffer *buffer, size_t offset, const void *source, size_t length)
{
    int result;

    if (buffer->device == DEVICE_CPU) {
        memcpy(buffer->data + offset, source, length);
        return 0;
    }
    cuda.context_set(cuda.context);
    result = cuda_checked(cuda.copy_in((uintptr_t)buffer->data + offset, source, length),
                          "cannot copy to the GPU");
    /* A copy from pageable memory returns once it is staged, which is before it has landed. */
    return result < 0 ? result : device_synchronize(DEVICE_CUDA);
}

int buffer_read(const struct buffer *buffer, size_t offset, void *target, size_t length)
{
    if (buffer->device == DEVICE_CPU) {
        memcpy(target, buffer->data + offset, length);
        return 0;
    }
    cuda.context_set(cuda.context);
    return cuda_checked(cuda.copy_out(target, (uintptr_t)buffer->data + offset, length),
                        "cannot copy from the GPU");
}

int buffer_copy(const struct buffer *target, const struct buffer *source, size_t length)
{
    if (target->device == DEVICE_CPU) {
        memcpy(target->data, source->data, length);
        return 0;
    }
    cuda.context_set(cuda.context);
    return cuda_checked(cuda.copy((uintptr_t)target->data, (uintptr_t)source->data, length, NULL),
                        "cannot copy on the GPU");
}

int buffer_randomize(const struct buffer *buffer, uint64_t seed)
{
    struct random random = {seed};
    uint64_t words[8192];
    int result = 0;

    for (size_t offset = 0; result == 0 && offset < buffer->size; offset += sizeof(words)) {
        for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
            words[i] = random_next(&random);
        result = buffer_write(buffer, offset, words, min_u64(sizeof(words), buffer->size - offset));
    }
    return result;
}
