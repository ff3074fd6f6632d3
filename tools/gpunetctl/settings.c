/* gpunetctl get and set: the settings of running processes. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ask.h"
#include "commands.h"
#include "common/report.h"
#include "control/request.h"
#include "view.h"

/* Drops the settings whose keys `wanted` does not have. */
static void keep_only(const json_t *processes, const json_t *wanted)
{
    view_for_each(process, processes) {
        view_for_each(endpoint, json_object_get(process, "endpoints")) {
            json_t *settings = json_object_get(endpoint, "settings");
            const char *key;
            json_t *setting;
            void *next;

            json_object_foreach_safe(settings, next, key, setting)
                if (!json_object_get(wanted, key))
                    json_object_del(settings, key);
        }
    }
}

/* In the form of a config file. */
static void print_endpoint(const json_t *process, const json_t *endpoint)
{
    const char *key;
    json_t *setting;

    report_line("# process %.0f %s, endpoint %.0f: %s on %s", view_number(process, "pid"),
                view_text(process, "program"), view_number(endpoint, "endpoint"),
                view_text(endpoint, "backend"), view_text(endpoint, "interface"));
    json_object_foreach(json_object_get(endpoint, "settings"), key, setting) {
        const char *origin = view_text(setting, "origin");

        if (strcmp(origin, "default") == 0)
            report_line("%-16s = %s", key, view_text(setting, "value"));
        else
            report_line("%-16s = %-12s # %s", key, view_text(setting, "value"), origin);
    }
}

static int ask_and_report(const struct selection *selection, json_t *request, const json_t *wanted)
{
    json_t *processes;
    int error = ask(selection, request, &processes);

    if (json_object_size(wanted) > 0)
        keep_only(processes, wanted);
    view_for_each(process, processes)
        view_for_each(endpoint, json_object_get(process, "endpoints"))
            print_endpoint(process, endpoint);
    if (!error)
        error = ask_verdict(processes);
    report_set("processes", processes);
    return error;
}

static int want_key(const char *key, json_t *wanted)
{
    const struct setting *setting;
    int error = setting_find(key, &setting);

    if (error)
        return error;
    if (setting->size == 0)
        return error_set(-EINVAL,
                         "%s is not a setting of an endpoint: `gpunetctl get --new %s` "
                         "shows what a new process would read",
                         setting->key, setting->key);
    json_object_set_new(wanted, setting->key, json_null());
    return 0;
}

static int show_for_new_process(const struct setting *setting, json_t *settings)
{
    char value[SETTINGS_TEXT_MAX];
    int origin = settings_lookup(setting->key, value);

    if (origin < 0)
        return origin;
    json_object_set_new(
        settings, setting->key,
        json_pack("{so ss}", "value", report_string(value), "origin", request_origin_name(origin)));
    if (origin == ORIGIN_DEFAULT)
        report_line("%-16s = %s", setting->key, value);
    else
        report_line("%-16s = %-12s # %s", setting->key, value, request_origin_name(origin));
    return 0;
}

static int show_new(const struct operands *keys)
{
    size_t count = keys->count > 0 ? keys->count : settings_count;
    json_t *settings = json_object();
    struct settings loaded;
    int error = settings_load(&loaded);

    if (!error)
        error = settings_check(&loaded);
    for (size_t i = 0; i < count && !error; i++) {
        const struct setting *setting = NULL;

        error = setting_find(keys->count > 0 ? keys->words[i] : settings_table[i].key, &setting);
        if (!error)
            error = show_for_new_process(setting, settings);
    }
    report_set("settings", settings);
    return error;
}

int command_get(int argc, char **argv)
{
    struct selection selection = {.all_users = true};
    struct operands keys = {0};
    bool is_new = false;
    const struct option_spec options[] = {
        SELECTION_PID_OPTION(selection),
        {"new", 0, OPTION_FLAG, &is_new,
         .help = "check the environment and config file, and show what they give"},
    };
    const struct usage usage = {
        .description = "Shows the settings of running processes, and where each came from.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "[KEY]...",
        .operands = &keys,
    };
    json_t *wanted;
    int error = options_parse(&usage, argc, argv);

    if (error)
        return error;
    if (is_new)
        return selection.pid ? error_set(-EINVAL, "--new and --pid exclude each other")
                             : show_new(&keys);
    wanted = json_object();
    for (size_t i = 0; i < keys.count && !error; i++)
        error = want_key(keys.words[i], wanted);
    if (!error)
        error = ask_and_report(&selection, json_pack("{ss}", "command", "get"), wanted);
    json_decref(wanted);
    return error;
}

static int add_change(const char *assignment, json_t *changes)
{
    const char *equals = strchr(assignment, '=');
    const struct setting *setting;
    char key[2 * SETTINGS_NAME_MAX];
    char path[PATH_MAX];
    const char *value;

    if (!equals)
        return error_set(-EINVAL, "expected KEY=VALUE, with no space at the =, not \"%s\"",
                         assignment);
    snprintf(key, sizeof(key), "%.*s", (int)(equals - assignment), assignment);
    if (setting_find(key, &setting) < 0)
        return -EINVAL;
    value = equals + 1;
    /* The process has another working directory. */
    if (setting->or_file && strchr(value, '/') && *value != '/') {
        if (!realpath(value, path))
            return error_set(-errno, "%s=%s: %s", setting->key, value, strerror(errno));
        value = path;
    }
    if (json_object_set_new(changes, setting->key, json_string(value)) < 0)
        return error_set(-EINVAL, "the value of %s is not UTF-8", setting->key);
    return 0;
}

int command_set(int argc, char **argv)
{
    struct selection selection = {0};
    struct operands assignments = {0};
    const struct option_spec options[] = {
        SELECTION_PID_OPTION(selection),
        {"all-users", 0, OPTION_FLAG, &selection.all_users,
         .help = "as root: everybody's processes"},
    };
    const struct usage usage = {
        .description =
            "Changes settings of running processes, with no loss of data. A process takes\n"
            "all of them or none. An empty value is the default. `gpunetctl keys` says\n"
            "which settings are live.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "KEY=VALUE...",
        .operands = &assignments,
    };
    json_t *changes;
    int error = options_parse(&usage, argc, argv);

    if (error)
        return error;
    if (assignments.count == 0)
        return error_set(-EINVAL, "KEY=VALUE is missing: see `gpunetctl set --help`");
    if (selection.all_users && geteuid() != 0)
        return error_set(-EPERM, "--all-users needs root");
    changes = json_object();
    for (size_t i = 0; i < assignments.count && !error; i++)
        error = add_change(assignments.words[i], changes);
    if (!error)
        error = ask_and_report(
            &selection, json_pack("{ss sO}", "command", "set", "settings", changes), changes);
    json_decref(changes);
    return error;
}
