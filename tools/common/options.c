#include "common/options.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/report.h"
#include "ctrl/settings/quantity.h"

enum {
    OPTIONS_MAX = 32,
    /* getopt_long() returns this plus the index for a long name. */
    LONG_BASE = 256,
};

/* A command's own options, followed by those that all commands take. */
struct parser {
    const char *command;
    struct option_spec options[OPTIONS_MAX];
    size_t count;
    const char *device;
    bool json;
    bool help;
    bool version;
};

static bool read_number(const struct option_spec *option, const char *text, double *number)
{
    static const enum setting_kind units[] = {
        [OPTION_COUNT] = SETTING_INTEGER,     [OPTION_SIZE] = SETTING_SIZE,
        [OPTION_DURATION] = SETTING_DURATION, [OPTION_RATE] = SETTING_RATE,
        [OPTION_REAL] = SETTING_INTEGER,
    };

    return quantity_read(units[option->kind], text + strspn(text, " "), number) && *number >= 0;
}

static bool read_quantity(const struct option_spec *option, const char *text, uint64_t *value)
{
    double number;

    if (!read_number(option, text, &number))
        return false;
    /* "1.3M" is rounded, but "1.5" bytes or times is a mistake. */
    if (option->kind != OPTION_DURATION && !text[strspn(text, " +-.0123456789eEB")] &&
        number != floor(number))
        return false;
    number = round(number);
    if (number >= (double)INT64_MAX)
        return false;
    *value = (uint64_t)number;
    return *value >= option->low && (option->high == 0 || *value <= option->high);
}

static const char *format_bound(const struct option_spec *option, uint64_t bound,
                                char text[QUANTITY_TEXT_MAX])
{
    if (option->kind == OPTION_SIZE)
        return report_bytes(bound, text);
    if (option->kind == OPTION_RATE)
        return quantity_format(SETTING_RATE, (int64_t)bound, text);
    if (option->kind == OPTION_DURATION)
        snprintf(text, QUANTITY_TEXT_MAX, "%g s", report_seconds(bound));
    else
        snprintf(text, QUANTITY_TEXT_MAX, "%" PRIu64, bound);
    return text;
}

static int refuse(const struct option_spec *option, const char *text)
{
    static const char *const expected[] = {
        [OPTION_COUNT] = "a whole number",
        [OPTION_SIZE] = "a size, such as 4096, 64K or 1GiB,",
        [OPTION_DURATION] = "a time, such as 10, 0.5 or 20ms,",
        [OPTION_RATE] = "a rate, such as 100Gbit,",
        [OPTION_REAL] = "a number",
    };
    char low[QUANTITY_TEXT_MAX];
    char high[QUANTITY_TEXT_MAX];

    return error_set(-EINVAL, "--%s \"%s\" is not valid: expected %s from %s %s%s", option->name,
                     text, expected[option->kind], format_bound(option, option->low, low),
                     option->high ? "to " : "up",
                     option->high ? format_bound(option, option->high, high) : "");
}

static int store(const struct option_spec *option, const char *text)
{
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)option->target = true;
        return 0;
    case OPTION_TEXT:
        *(const char **)option->target = text;
        return *text ? 0 : error_set(-EINVAL, "--%s is empty", option->name);
    case OPTION_REAL:
        return read_number(option, text, option->target) ? 0 : refuse(option, text);
    default:
        return read_quantity(option, text, option->target) ? 0 : refuse(option, text);
    }
}

static void gather(struct parser *parser, const struct usage *usage)
{
    const struct option_spec common[] = {
        {"device", 0, OPTION_TEXT, &parser->device, "cpu|cuda", .help = "where buffers are (cpu)"},
        {"json", 'J', OPTION_FLAG, &parser->json, .help = "print one JSON object"},
        {"help", 'h', OPTION_FLAG, &parser->help, .help = "print this help"},
        {"version", 'v', OPTION_FLAG, &parser->version, .help = "print the version"},
    };

    assert(usage->option_count + ARRAY_LENGTH(common) <= OPTIONS_MAX);
    for (size_t i = 0; i < usage->option_count; i++)
        parser->options[parser->count++] = usage->options[i];
    for (size_t i = usage->device ? 0 : 1; i < ARRAY_LENGTH(common); i++)
        parser->options[parser->count++] = common[i];
}

static const struct option_spec *find(const struct parser *parser, int code)
{
    for (size_t i = 0; code != 0 && i < parser->count; i++)
        if (code == parser->options[i].letter || code == LONG_BASE + (int)i)
            return &parser->options[i];
    return NULL;
}

/* `argument` is the last that getopt_long() has finished with. */
static int explain_mistake(const struct parser *parser, const char *argument)
{
    const struct option_spec *option = find(parser, optopt);
    const char letter[] = {'-', (char)optopt, '\0'};

    if (option)
        return error_set(-EINVAL, "--%s %s", option->name,
                         option->kind == OPTION_FLAG ? "takes no value" : "needs a value");
    return error_set(-EINVAL, "unknown option %s: see `%s %s --help`", optopt ? letter : argument,
                     program_name, parser->command);
}

static int read_options(const struct parser *parser, int argc, char **argv)
{
    struct option names[OPTIONS_MAX + 1] = {0};
    char letters[2 * OPTIONS_MAX + 2] = ":";
    char *next = letters + 1;
    int result = 0;

    for (size_t i = 0; i < parser->count; i++) {
        const struct option_spec *option = &parser->options[i];
        bool has_value = option->kind != OPTION_FLAG;

        names[i] = (struct option){option->name, has_value, NULL, LONG_BASE + (int)i};
        if (option->letter)
            *next++ = option->letter;
        if (option->letter && has_value)
            *next++ = ':';
    }
    for (int code; result == 0 && (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        const struct option_spec *option = find(parser, code);

        result = option ? store(option, optarg) : explain_mistake(parser, argv[optind - 1]);
    }
    return result;
}

static void print_help(const struct parser *parser, const struct usage *usage)
{
    printf("Usage: %s %s%s%s [OPTION]...\n%s\n\n", program_name, parser->command,
           usage->operand_name ? " " : "", usage->operand_name ? usage->operand_name : "",
           usage->description);
    for (size_t i = 0; i < parser->count; i++) {
        const struct option_spec *option = &parser->options[i];
        const char letter[] = {'-', option->letter, ',', '\0'};
        char name[64];

        snprintf(name, sizeof(name), "%s %s", option->name,
                 option->value_name ? option->value_name : "");
        printf("  %3s --%-20s %s\n", option->letter ? letter : "", name, option->help);
    }
}

void options_print_version(void)
{
    printf("%s %s (libgpunet %s)\n", program_name, GPUNET_VERSION, gpunet_version());
}

static int read_operand(const struct usage *usage, int argc, char **argv)
{
    if (usage->operands) {
        *usage->operands = (struct operands){argv + optind, (size_t)(argc - optind)};
        return 0;
    }
    if (usage->operand_name && (optind == argc || !argv[optind][0]))
        return error_set(-EINVAL, "%s is missing: see `%s %s --help`", usage->operand_name,
                         program_name, argv[0]);
    if (usage->operand_name)
        *usage->operand = argv[optind++];
    if (optind < argc)
        return error_set(-EINVAL, "unexpected argument \"%s\": see `%s %s --help`", argv[optind],
                         program_name, argv[0]);
    return 0;
}

int options_choose(const char *what, const char *text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!text || strcasecmp(text, words[i]) == 0)
            return (int)i;
    error_format("%s \"%s\" is not valid: expected %s", what, text, words[0]);
    for (size_t i = 1; i < count; i++)
        error_format("%s%s%s", error_text(), i + 1 < count ? ", " : " or ", words[i]);
    return -EINVAL;
}

static int read_device(const char *name, enum device *device)
{
    const char *const names[] = {device_name(DEVICE_CPU), device_name(DEVICE_CUDA)};
    int index = options_choose("--device", name, names, ARRAY_LENGTH(names));

    if (name && index >= 0)
        *device = (enum device)index;
    return index < 0 ? index : 0;
}

int options_parse(const struct usage *usage, int argc, char **argv)
{
    struct parser parser = {.command = argv[0]};
    int result;

    gather(&parser, usage);
    result = read_options(&parser, argc, argv);
    if (parser.help)
        print_help(&parser, usage);
    else if (parser.version)
        options_print_version();
    if (parser.help || parser.version)
        exit(EXIT_SUCCESS);
    if (parser.json)
        report_use_json();
    if (result == 0)
        result = read_operand(usage, argc, argv);
    return result < 0 ? result : read_device(parser.device, usage->device);
}
