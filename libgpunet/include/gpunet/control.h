/*
 * What a library or a program shares with gpunetctl: it reads gpunet's settings, and publishes
 * counters for `gpunetctl status` and `gpunetctl metrics`. The conventions of gpunet.h apply.
 */
#ifndef GPUNET_CONTROL_H
#define GPUNET_CONTROL_H

#include <gpunet/gpunet.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Room for any setting's value, with its terminating zero. */
#define GPUNET_SETTING_MAX 512

/*
 * A setting, such as "lb", from the environment, the config file or its default, in its canonical
 * spelling. Fails with -EINVAL for an unknown key or a bad value, and -ERANGE if it does not fit.
 */
int gpunet_setting_get(const char *key, char *value, size_t capacity);

/*
 * The same in nanoseconds, bytes or bits per second. A switch is 0 or 1. A choice is its place,
 * from 0, in the list of `gpunetctl keys`, which grows only at its end.
 */
int gpunet_setting_get_number(const char *key, int64_t *value);

struct gpunet_counter;

enum gpunet_counter_flags {
    GPUNET_COUNTER_GAUGE = 1, /* a level that may also fall */
};

/*
 * Counters that differ only in their last label are shown together, each with its share: hits by
 * "tier" read as hit rates.
 */
struct gpunet_counter_options {
    size_t size;
    const char *name; /* [a-z0-9_]; "rows" is the metric gpunet_app_rows_total */
    const char *help;
    const char *const *labels; /* name, value, name, value, ..., null; or null for none */
    uint32_t flags;            /* enum gpunet_counter_flags */
    uint32_t reserved;
};

/*
 * Copies the texts. Creating the same name and labels again gives the same counter, to be
 * destroyed as often.
 */
int gpunet_counter_create(const struct gpunet_counter_options *options,
                          struct gpunet_counter **counter);
void gpunet_counter_destroy(struct gpunet_counter *counter);

/* One atomic operation each. They ignore a null counter. */
void gpunet_counter_add(struct gpunet_counter *counter, int64_t amount);
void gpunet_counter_set(struct gpunet_counter *counter, int64_t value);

#ifdef __cplusplus
}
#endif

#endif
