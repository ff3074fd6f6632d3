/* gpunetctl attach and detach: start and end the broker of a NIC. */
#include <errno.h>

#include "base/fork.h"
#include "commands.h"
#include "common/options.h"
#include "common/report.h"

struct attach_options {
    const char *interface;
    const char *group;
    const char *mode;
    bool foreground;
};

#ifdef GPUNET_XDP_LEFT_OUT

static int detach(const char *interface UNUSED)
{
    return error_set(-ENOTSUP, "this build of gpunet has no xdp back end: it %s; rebuild it",
                     GPUNET_XDP_LEFT_OUT);
}

static int attach(const struct attach_options *options)
{
    return detach(options->interface);
}

#else

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker.h"
#include "ctrl/xdp.h"
#include "ctrl/xdp_client.h"
#include "ctrl/xdp_vlan.h"

static const char *const mode_words[] = {
    [XDP_CHOICE_AUTO] = "auto",
    [XDP_CHOICE_ZERO_COPY] = "zerocopy",
    [XDP_CHOICE_COPY] = "copy",
    [XDP_CHOICE_GENERIC] = "generic",
};

static int find_mode(const char *word, enum xdp_mode_choice *mode)
{
    int index = options_choose("--mode", word, mode_words, ARRAY_LENGTH(mode_words));

    *mode = (enum xdp_mode_choice)index;
    return index < 0 ? index : 0;
}

static int find_group(const char *name, gid_t *group)
{
    const struct group *entry = getgrnam(name);
    char *end;
    unsigned long long number = strtoull(name, &end, 10);

    if (!entry && (*name < '0' || *name > '9' || *end || number >= (gid_t)-1))
        return error_set(-ENOENT, "there is no group \"%s\": create it with `groupadd %s`", name,
                         name);
    *group = entry ? entry->gr_gid : (gid_t)number;
    return 0;
}

/* Only its name and index, which an interface that is down has too. */
static int find_nic(const char *interface, struct xdp_device *nic)
{
    struct frame_vlan vlan;
    int error;

    *nic = (struct xdp_device){.index = (int)if_nametoindex(interface)};
    if (strlen(interface) >= IF_NAMESIZE || !nic->index)
        return error_set(-ENODEV, "there is no interface \"%s\": see `ip link`", interface);
    error = xdp_vlan_find(nic->index, &vlan, &nic->index);
    if (!error && !if_indextoname((unsigned)nic->index, nic->name))
        return error_set(-ENODEV, "%s has just been removed", interface);
    return error;
}

static void report_broker(const struct broker *broker, const char *group, pid_t pid, bool is_new)
{
    const struct xdp_device *device = &broker->device;

    report_set("interface", report_string(device->name));
    report_set("group", report_string(group));
    report_set("gid", json_integer(broker->group));
    report_set("mode", json_string(mode_words[broker->mode]));
    report_set("queues", json_integer(device->queues));
    report_set("ntuple", json_boolean(device->has_filters));
    report_set("pid", json_integer(pid));
    report_set("socket", json_string(broker->address.sun_path));
    report_set("already_attached", json_boolean(!is_new));
    report_line("%s is %sattached for group %s: %s mode, %u queue%s, process %d", device->name,
                is_new ? "" : "already ", group, xdp_mode_name(broker->mode), device->queues,
                device->queues == 1 ? "" : "s", pid);
    if (broker->mode != XDP_CHOICE_ZERO_COPY)
        report_line("Jobs take the fast path with GPUNET_BACKEND=xdp.");
}

/* Asking again for what is already so is no error, unless the caller means to be the broker. */
static int accept_running(struct broker *broker, const struct xdp_client *client,
                          const struct attach_options *options)
{
    const struct xdp_reply *status = &client->status;
    bool same_mode = broker->mode == XDP_CHOICE_AUTO
                         ? status->mode == XDP_CHOICE_COPY || status->mode == XDP_CHOICE_GENERIC
                         : status->mode == broker->mode;

    if (options->foreground || status->group != broker->group || !same_mode)
        return error_set(-EEXIST,
                         "%s is already attached, for group %u in %s mode, by process %d: run "
                         "`gpunetctl detach %s` first",
                         broker->device.name, status->group, xdp_mode_name(status->mode),
                         status->pid, broker->device.name);
    broker->mode = status->mode;
    broker->address = client->address;
    report_broker(broker, options->group, status->pid, false);
    return 0;
}

/* systemd's readiness protocol: one datagram. */
static void notify_ready(void)
{
    static const char message[] = "READY=1";
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    int fd;

    if (!length || length >= sizeof(name.sun_path))
        return;
    memcpy(name.sun_path, path, length);
    if (*path == '@')
        name.sun_path[0] = '\0';
    fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, message, strlen(message), 0, (struct sockaddr *)&name,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(fd);
}

static int serve(struct broker *broker)
{
    int error = broker_run(broker);

    broker_close(broker);
    return error;
}

/* It lets go of the caller's output, so that a pipe from this command ends. */
_Noreturn static void serve_in_background(struct broker *broker)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    _exit(chdir("/") || serve(broker) ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int start(struct broker *broker, const struct attach_options *options)
{
    int error = broker_open(broker);
    pid_t pid;

    if (error)
        return error;
    fork_share_sockets();
    pid = options->foreground ? getpid() : fork();
    if (pid == 0)
        serve_in_background(broker);
    if (pid < 0) {
        error = -errno;
        broker_close(broker);
        return error_set(error, "cannot start the broker (%s): use --foreground", strerror(-error));
    }
    report_broker(broker, options->group, pid, true);
    if (!options->foreground)
        return 0;
    notify_ready();
    return serve(broker);
}

static int attach(const struct attach_options *options)
{
    static struct broker broker;
    struct xdp_client client;
    struct xdp_device nic;
    int error = find_mode(options->mode, &broker.mode);

    if (!error)
        error = find_group(options->group, &broker.group);
    if (!error)
        error = find_nic(options->interface, &nic);
    if (!error)
        error = xdp_device_inspect(nic.name, &broker.device);
    if (error)
        return error;
    error = xdp_client_connect(&client, nic.name, nic.index);
    if (error == XDP_NO_BROKER)
        return start(&broker, options);
    if (!error)
        error = accept_running(&broker, &client, options);
    xdp_client_close(&client);
    return error;
}

static int stop_broker(const struct xdp_device *nic, struct xdp_reply *status)
{
    struct xdp_client client;
    int error = xdp_client_connect(&client, nic->name, nic->index);

    *status = client.status;
    if (error == XDP_NO_BROKER) {
        unlink(client.address.sun_path); /* a killed one's */
        return 0;
    }
    if (error == -EACCES)
        return error_set(error, "no permission to detach %s: run as root", nic->name);
    if (!error)
        error = xdp_client_stop_broker(&client);
    xdp_client_close(&client);
    return error;
}

static int detach(const char *interface)
{
    struct xdp_reply status = {0};
    struct xdp_device nic;
    int result = find_nic(interface, &nic);
    bool was_attached;

    if (!result)
        result = stop_broker(&nic, &status);
    if (!result)
        result = xdp_program_remove(&nic);
    if (result < 0)
        return result;
    was_attached = result || status.pid;
    report_set("interface", report_string(nic.name));
    report_set("removed", json_boolean(was_attached));
    report_set("broker_stopped", json_boolean(status.pid));
    report_set("jobs", json_integer(status.jobs));
    report_line(was_attached ? "%s is detached" : "%s has no XDP program of gpunet's", nic.name);
    if (status.jobs)
        report_line("%u running endpoint%s on the slow path.", status.jobs,
                    status.jobs == 1 ? " now receives" : "s now receive");
    return 0;
}

#endif

int command_attach(int argc, char **argv)
{
    struct attach_options options = {.mode = "auto"};
    const struct option_spec specs[] = {
        {"group", 'g', OPTION_TEXT, &options.group, "GROUP",
         "whose jobs may use the interface: a name or a number (required)", 0, 0},
        {"mode", 'm', OPTION_TEXT, &options.mode, "MODE",
         "copy, generic, or zerocopy, in which a job can read other traffic on its queue (auto: "
         "copy, or else generic)",
         0, 0},
        {"foreground", 'f', OPTION_FLAG, &options.foreground, NULL,
         "do not return, and log each job; for a service manager", 0, 0},
    };
    const struct usage usage = {
        .description =
            "Lets a group's unprivileged jobs use the XDP fast path of an interface and "
            "its VLANs.\nIts members can then send any Ethernet frame there. Needs root.",
        .options = specs,
        .option_count = ARRAY_LENGTH(specs),
        .operand_name = "IFACE",
        .operand = &options.interface,
    };
    int error = options_parse(&usage, argc, argv);

    if (!error && !options.group)
        return error_set(-EINVAL, "--group is missing: name the group whose jobs may use %s",
                         options.interface);
    return error ? error : attach(&options);
}

int command_detach(int argc, char **argv)
{
    const char *interface = NULL;
    const struct usage usage = {
        .description = "Ends `gpunetctl attach`, and removes gpunet's XDP program, and no other, "
                       "from an interface.\nRunning jobs go on, on the slow path. Needs root.",
        .operand_name = "IFACE",
        .operand = &interface,
    };
    int error = options_parse(&usage, argc, argv);

    return error ? error : detach(interface);
}
