/*
 * Command lines, parsed from a table that also gives the help. A target holds its default
 * beforehand. Every command takes --json, --help and --version without listing them.
 */
#ifndef COMMON_OPTIONS_H
#define COMMON_OPTIONS_H

#include "base/util.h"

enum device {
    DEVICE_CPU,
    DEVICE_CUDA,
};

static inline const char *device_name(enum device device)
{
    return device == DEVICE_CUDA ? "cuda" : "cpu";
}

enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_COUNT,    /* uint64_t */
    OPTION_SIZE,     /* uint64_t bytes; this and the next two take the units of the settings */
    OPTION_DURATION, /* uint64_t nanoseconds */
    OPTION_RATE,     /* uint64_t bits per second */
    OPTION_REAL,     /* double, finite and not negative; no bounds */
};

struct option_spec {
    const char *name;
    char letter; /* or 0; not J, h or v */
    enum option_kind kind;
    void *target;
    const char *value_name; /* null for a flag */
    const char *help;       /* says the default */
    uint64_t low;
    uint64_t high; /* 0: no limit */
};

struct operands {
    char **words;
    size_t count;
};

struct usage {
    const char *description;
    const struct option_spec *options;
    size_t option_count;
    const char *operand_name;  /* for the help; null if the command takes no operand */
    const char **operand;      /* for one required operand */
    struct operands *operands; /* or for any number of them */
    enum device *device;       /* if set, the command takes --device */
};

/* Sets the error text. Exits after printing the help or the version. */
int options_parse(const struct usage *usage, int argc, char **argv);

/*
 * The place of `text` among `words`, in any case; a null text is the first. Otherwise -EINVAL, with
 * an error text that starts with `what`, such as "--mode", and lists them.
 */
int options_choose(const char *what, const char *text, const char *const *words, size_t count);

void options_print_version(void);

#endif
