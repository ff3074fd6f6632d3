#include "control/counters.h"

#include <errno.h>
#include <gpunet/control.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/list.h"
#include "control/server.h"
#include "socket/options.h"

enum {
    NAME_MAX_BYTES = 100,
    CACHE_LINE_BYTES = 64,
};

struct gpunet_counter {
    _Alignas(CACHE_LINE_BYTES) atomic_int_least64_t value;
    struct list link;
    unsigned references;
    unsigned generation;
    json_t *description; /* all but the value */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list counters = {&counters, &counters};

/* A child may go on using the parent's counters, but does not publish them. */
static void forget_parents_counters(void)
{
    pthread_mutex_init(&lock, NULL);
    list_init(&counters);
}

__attribute__((constructor)) static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parents_counters);
}

static bool is_name(const char *text)
{
    return text && *text >= 'a' && *text <= 'z' && strlen(text) <= NAME_MAX_BYTES &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

static int add_labels(const char *const *labels, json_t *object)
{
    for (; labels && labels[0]; labels += 2) {
        if (!is_name(labels[0]) || strcmp(labels[0], "pid") == 0)
            return error_set(-EINVAL, "\"%s\" cannot name a label: use a-z, 0-9 and _, and not pid",
                             labels[0]);
        if (!labels[1] || json_object_set_new(object, labels[0], json_string(labels[1])) < 0)
            return error_set(-EINVAL, "the label %s needs a value in UTF-8", labels[0]);
    }
    return 0;
}

static int describe(const struct gpunet_counter_options *options, json_t **description)
{
    if (!is_name(options->name))
        return error_set(-EINVAL, "\"%s\" cannot name a counter: use a-z, 0-9 and _",
                         options->name ? options->name : "");
    if (options->flags & ~(uint32_t)GPUNET_COUNTER_GAUGE)
        return error_set(-EINVAL, "gpunet_counter_options has an unknown flag");
    *description = json_pack("{ss ss sb s{}}", "name", options->name, "help",
                             options->help ? options->help : "", "gauge",
                             options->flags & GPUNET_COUNTER_GAUGE, "labels");
    if (!*description)
        return error_set(-EINVAL, "the help of the counter %s is not UTF-8", options->name);
    return add_labels(options->labels, json_object_get(*description, "labels"));
}

static bool agree(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static int find_or_add(json_t *description, struct gpunet_counter **counter)
{
    list_for_each(link, &counters) {
        struct gpunet_counter *other = container_of(link, struct gpunet_counter, link);

        if (!agree(description, other->description, "name"))
            continue;
        if (!agree(description, other->description, "gauge"))
            return error_set(-EINVAL, "a counter and a gauge cannot share a name");
        if (agree(description, other->description, "labels")) {
            other->references++;
            *counter = other;
            return 0;
        }
    }
    *counter = aligned_alloc(CACHE_LINE_BYTES, sizeof(**counter));
    if (!*counter)
        return error_set(-ENOMEM, "out of memory for a counter");
    **counter = (struct gpunet_counter){
        .references = 1, .generation = fork_generation(), .description = json_incref(description)};
    list_append(&counters, &(*counter)->link);
    return 0;
}

int gpunet_counter_create(const struct gpunet_counter_options *options,
                          struct gpunet_counter **counter)
{
    struct gpunet_counter_options given;
    json_t *description = NULL;
    int error = OPTIONS_COPY_RESERVED(&given, options, "gpunet_counter_options");

    if (!counter)
        return error_set(-EINVAL, "gpunet_counter_create: the result pointer is null");
    if (!error)
        error = describe(&given, &description);
    pthread_mutex_lock(&lock);
    if (!error)
        error = find_or_add(description, counter);
    json_decref(description);
    pthread_mutex_unlock(&lock);
    if (!error)
        server_retain();
    return error;
}

void gpunet_counter_destroy(struct gpunet_counter *counter)
{
    if (!counter || fork_is_inherited(counter->generation))
        return;
    pthread_mutex_lock(&lock);
    if (--counter->references == 0) {
        list_remove(&counter->link);
        json_decref(counter->description);
        free(counter);
    }
    pthread_mutex_unlock(&lock);
    server_release();
}

void gpunet_counter_add(struct gpunet_counter *counter, int64_t amount)
{
    if (counter)
        atomic_fetch_add_explicit(&counter->value, amount, memory_order_relaxed);
}

void gpunet_counter_set(struct gpunet_counter *counter, int64_t value)
{
    if (counter)
        atomic_store_explicit(&counter->value, value, memory_order_relaxed);
}

json_t *counters_describe(void)
{
    json_t *all = json_array();

    pthread_mutex_lock(&lock);
    list_for_each(link, &counters) {
        struct gpunet_counter *counter = container_of(link, struct gpunet_counter, link);
        json_t *one = json_deep_copy(counter->description);

        json_object_set_new(one, "value", json_integer(atomic_load(&counter->value)));
        json_array_append_new(all, one);
    }
    pthread_mutex_unlock(&lock);
    return all;
}
