#include "ctrl/policies.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "policy/policy.h"

struct kind {
    const char *title;
    const char *symbol;
    const char *built_in;
    int (*check)(const char *file, const void *table);
};

/* The version comes first in every table, and says whether the rest can be read. */
static int check_version(const char *file, uint32_t version)
{
    if (version == 0)
        return error_set(-ENOEXEC, "%s does not set .version = GPUNET_POLICY_VERSION", file);
    if (version > GPUNET_POLICY_VERSION)
        return error_set(-ENOEXEC,
                         "%s was built for version %u of gpunet/policy.h, and this gpunet has "
                         "version %d: rebuild it against this one",
                         file, version, GPUNET_POLICY_VERSION);
    return 0;
}

static bool is_plain_name(const char *name)
{
    size_t length = name ? strnlen(name, GPUNET_POLICY_NAME_MAX) : 0;

    return length > 0 && length < GPUNET_POLICY_NAME_MAX &&
           strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.") ==
               length;
}

static int check_table(const char *file, const char *name, size_t state_bytes, bool has_functions,
                       const char *functions)
{
    if (!is_plain_name(name))
        return error_set(-ENOEXEC, "%s needs a .name of 1 to %d letters, digits, '_', '-' or '.'",
                         file, GPUNET_POLICY_NAME_MAX - 1);
    if (state_bytes > GPUNET_POLICY_STATE_MAX)
        return error_set(-ENOEXEC, "%s asks for %zu bytes of state per flow, and the limit is %d",
                         file, state_bytes, GPUNET_POLICY_STATE_MAX);
    return has_functions ? 0 : error_set(-ENOEXEC, "%s must set %s", file, functions);
}

static int check_congestion(const char *file, const void *table)
{
    const struct gpunet_congestion_policy *policy = table;

    return check_table(file, policy->name, policy->state_bytes,
                       policy->start && policy->on_ack && policy->on_loss,
                       ".start, .on_ack and .on_loss");
}

static int check_path(const char *file, const void *table)
{
    const struct gpunet_path_policy *policy = table;

    return check_table(file, policy->name, policy->state_bytes, policy->choose, ".choose");
}

static const struct kind congestion_kind = {"congestion control", "gpunet_congestion_plugin",
                                            POLICY_CONGESTION_NAMES, check_congestion};
static const struct kind path_kind = {"path policy", "gpunet_path_plugin", POLICY_PATH_NAMES,
                                      check_path};

static int read_table(const struct kind *kind, const char *file, void *library, const void **table)
{
    const void *found = dlsym(library, kind->symbol);
    int error;

    if (!found)
        return error_set(-ENOEXEC, "%s is no %s: it does not define %s", file, kind->title,
                         kind->symbol);
    error = check_version(file, *(const uint32_t *)found);
    if (!error)
        error = kind->check(file, found);
    if (!error)
        *table = found;
    return error;
}

static int open_library(const struct kind *kind, const char *file, void **library)
{
    struct stat status;

    if (stat(file, &status) != 0) {
        int error = -errno;

        /* The loader knows a plug-in by this name even after a removal or a chdir(). */
        *library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
        if (*library)
            return 0;
        return error_set(error, "cannot load the %s %s: %s", kind->title, file, strerror(-error));
    }
    /* dlopen() would wait for ever on a pipe. */
    if (!S_ISREG(status.st_mode))
        return error_set(-ENOEXEC, "cannot load the %s %s: it is not a file", kind->title, file);
    /* A missing symbol must show now, and not end the process on the packet path. */
    *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    return *library ? 0 : error_set(-ENOEXEC, "cannot load the %s: %s", kind->title, dlerror());
}

static int load(const struct kind *kind, const char *file, const void **table)
{
    void *library = NULL;
    int error;

    if (!strchr(file, '/'))
        return error_set(-EINVAL,
                         "there is no %s \"%s\": choose from %s, or give a plug-in's path with a "
                         "slash in it, such as ./mine.so",
                         kind->title, file, kind->built_in);
    error = open_library(kind, file, &library);
    if (error)
        return error;
    error = read_table(kind, file, library, table);
    if (error)
        dlclose(library);
    return error;
}

int policies_find_congestion(const char *name, const struct gpunet_congestion_policy **policy)
{
    const void *table = policy_find_congestion(name);
    int error = table ? 0 : load(&congestion_kind, name, &table);

    *policy = table;
    return error;
}

int policies_find_path(const char *name, const struct gpunet_path_policy **policy)
{
    const void *table = policy_find_path(name);
    int error = table ? 0 : load(&path_kind, name, &table);

    *policy = table;
    return error;
}
