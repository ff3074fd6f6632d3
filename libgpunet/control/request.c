#include "control/request.h"

#include <arpa/inet.h>
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static const char *const command_names[] = {
    [REQUEST_STATUS] = "status",   [REQUEST_GET] = "get",       [REQUEST_SET] = "set",
    [REQUEST_DISABLE] = "disable", [REQUEST_ENABLE] = "enable",
};

static int read_command(const char *name, enum request_command *command)
{
    for (size_t i = 0; i < ARRAY_LENGTH(command_names); i++) {
        if (strcmp(name, command_names[i]) == 0) {
            *command = (enum request_command)i;
            return 0;
        }
    }
    return error_set(-EINVAL, "there is no command \"%.40s\"", name);
}

static int read_change(const char *key, const char *text, struct setting_change *change)
{
    char name[2 * SETTINGS_NAME_MAX];
    int error = setting_find(key, &change->setting);

    if (error)
        return error;
    if (!change->setting->is_live)
        return error_set(-EINVAL, "%s cannot change in a running process: start it with %s set",
                         change->setting->key, setting_variable(change->setting, name));
    if (!text)
        return error_set(-EINVAL, "the value of %s must be a string", change->setting->key);
    error = setting_parse(change->setting, change->setting->key, text, &change->value);
    return error ? error : setting_check_from_user(change->setting, &change->value);
}

static int read_changes(json_t *settings, struct request *request)
{
    const char *key;
    json_t *value;

    if (json_object_size(settings) == 0 || json_object_size(settings) > REQUEST_CHANGES_MAX)
        return error_set(-EINVAL, "expected from 1 to %d settings", REQUEST_CHANGES_MAX);
    json_object_foreach(settings, key, value) {
        int error =
            read_change(key, json_string_value(value), &request->changes[request->change_count++]);

        if (error)
            return error;
    }
    return 0;
}

static int read_paths(const json_t *paths, struct request *request)
{
    if (json_array_size(paths) == 0)
        return error_set(-EINVAL, "expected a list of paths");
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *entry = json_array_get(paths, i);
        json_int_t path = json_is_integer(entry) ? json_integer_value(entry) : -1;

        if (path < 0 || path >= PACKET_PATHS_MAX)
            return error_set(-EINVAL, "a path is a number from 0 to %d", PACKET_PATHS_MAX - 1);
        request->paths[path] = true;
    }
    return 0;
}

/* Only numbers: the process does not wait for a name server on gpunetctl's behalf. */
static int read_peer(const char *text, struct address *peer)
{
    bool has_brackets = *text == '[';
    const char *host = text + has_brackets;
    size_t length = strcspn(host, has_brackets                              ? "]"
                                  : strchr(text, ':') == strrchr(text, ':') ? ":"
                                                                            : "");
    const char *rest = host + length + (has_brackets && host[length]);
    char copy[ADDRESS_TEXT_MAX];
    unsigned long port = 0;
    char *end = NULL;
    struct in_addr ipv4;

    snprintf(copy, sizeof(copy), "%.*s", (int)length, host);
    if (*rest == ':')
        port = strtoul(rest + 1, &end, 10);
    if (inet_pton(AF_INET, copy, &ipv4) == 1)
        *peer = address_from_ipv4(&ipv4, 0);
    else if (inet_pton(AF_INET6, copy, peer->ip) != 1)
        port = ULONG_MAX;
    if (port > UINT16_MAX || *(end ? end : rest))
        return error_set(
            -EINVAL, "\"%.60s\" is not a peer: expected an IP address, or one with a port", text);
    peer->port = (uint16_t)port;
    return 0;
}

static int read_request(json_t *root, struct request *request)
{
    const char *command = "";
    const char *peer = "";
    json_t *settings = NULL;
    json_t *paths = NULL;
    json_int_t endpoint = 0;
    int with_paths = false;
    json_error_t problem;
    int error;

    /* A later gpunetctl must not be obeyed in part, so an unknown member is refused. */
    if (json_unpack_ex(root, &problem, 0, "{ss s?I s?s s?b s?o s?o!}", "command", &command,
                       "endpoint", &endpoint, "peer", &peer, "with_paths", &with_paths, "settings",
                       &settings, "paths", &paths) < 0)
        return error_set(-EINVAL, "the request is not valid: %s", problem.text);
    error = read_command(command, &request->command);
    if (!error &&
        (endpoint < 0 || endpoint > INT32_MAX || (endpoint && request->command == REQUEST_SET)))
        error = error_set(-EINVAL, "that endpoint cannot be chosen");
    request->endpoint = (unsigned)endpoint;
    request->with_paths = with_paths;
    request->has_peer = *peer;
    if (!error && request->has_peer)
        error = read_peer(peer, &request->peer);
    if (error || request->command == REQUEST_STATUS || request->command == REQUEST_GET)
        return error;
    return request->command == REQUEST_SET ? read_changes(settings, request)
                                           : read_paths(paths, request);
}

int request_parse(const char *bytes, size_t length, struct request *request)
{
    json_error_t problem;
    json_t *root;
    int error;

    memset(request, 0, sizeof(*request));
    if (length > REQUEST_BYTES_MAX)
        return error_set(-EMSGSIZE, "a request has at most %d bytes", REQUEST_BYTES_MAX);
    root = json_loadb(bytes, length, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return error_set(-EINVAL, "the request is not JSON: %s", problem.text);
    error = read_request(root, request);
    json_decref(root);
    return error;
}

const char *request_origin_name(enum setting_origin origin)
{
    static const char *const names[] = {
        [ORIGIN_DEFAULT] = "default", [ORIGIN_FILE] = "file", [ORIGIN_ENVIRONMENT] = "environment",
        [ORIGIN_PROGRAM] = "program", [ORIGIN_LIVE] = "set",
    };

    return names[origin];
}
