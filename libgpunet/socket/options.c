#include "socket/options.h"

#include <errno.h>
#include <string.h>

#include "base/error.h"

#define PLAUSIBLE_SIZE_MAX 4096

static int refuse_field(const char *name)
{
    return error_set(-E2BIG, "%s sets a field that gpunet %s does not have", name, GPUNET_VERSION);
}

int options_copy(void *ours, size_t our_size, const void *given, const char *name)
{
    size_t size;

    memset(ours, 0, our_size);
    if (!given)
        return 0;
    memcpy(&size, given, sizeof(size));
    if (size < sizeof(size) || size > PLAUSIBLE_SIZE_MAX)
        return error_set(-EINVAL, "%s.size is %zu: set it to sizeof(struct %s)", name, size, name);
    for (size_t i = our_size; i < size; i++)
        if (((const char *)given)[i])
            return refuse_field(name);
    memcpy(ours, given, min_u64(size, our_size));
    return 0;
}

int options_copy_reserved(void *ours, size_t our_size, size_t reserved_at, const void *given,
                          const char *name)
{
    int error = options_copy(ours, our_size, given, name);
    uint32_t reserved;

    memcpy(&reserved, (const char *)ours + reserved_at, sizeof(reserved));
    return !error && reserved ? refuse_field(name) : error;
}
