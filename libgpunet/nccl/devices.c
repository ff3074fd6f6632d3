#include "nccl/devices.h"

#include <arpa/inet.h>
#include <errno.h>
#include <gpunet/control.h>
#include <gpunet/gpunet.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ctrl/key_setting.h"
#include "nccl/report.h"

#define UNKNOWN_SPEED_MBPS 10000
#define SOCKETS_MAX 32768

struct device {
    char name[IF_NAMESIZE];
    char address[GPUNET_ADDRESS_MAX];
    char pci_path[PATH_MAX];
    int speed_mbps;
};

static struct device devices[DEVICES_MAX];
static int device_count;

/* NCCL's syntax: prefixes with commas between, after "^" to exclude and "=" for whole names. */
static bool matches(const char *pattern, const char *name)
{
    bool excludes = *pattern == '^';
    bool exact = pattern[excludes] == '=';

    for (const char *item = pattern + excludes + exact; *item;) {
        size_t length = strcspn(item, ",");

        if (length && strncmp(item, name, length) == 0 && !(exact && name[length]))
            return !excludes;
        item += length + (item[length] == ',');
    }
    return excludes;
}

static bool format_address(const struct sockaddr *address, char text[GPUNET_ADDRESS_MAX])
{
    const struct sockaddr_in *ipv4 = (const void *)address;
    const struct sockaddr_in6 *ipv6 = (const void *)address;
    char host[INET6_ADDRSTRLEN];

    if (address->sa_family == AF_INET)
        snprintf(text, GPUNET_ADDRESS_MAX, "%s:0",
                 inet_ntop(AF_INET, &ipv4->sin_addr, host, sizeof(host)));
    else if (!IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr))
        snprintf(text, GPUNET_ADDRESS_MAX, "[%s]:0",
                 inet_ntop(AF_INET6, &ipv6->sin6_addr, host, sizeof(host)));
    else
        return false;
    return true;
}

static void read_hardware(struct device *device)
{
    char path[64];
    char line[32] = "";
    long speed_mbps;
    FILE *file;

    snprintf(path, sizeof(path), "/sys/class/net/%s/device", device->name);
    if (!realpath(path, device->pci_path))
        device->pci_path[0] = '\0';
    snprintf(path, sizeof(path), "/sys/class/net/%s/speed", device->name);
    file = fopen(path, "re");
    speed_mbps = file && fgets(line, sizeof(line), file) ? strtol(line, NULL, 10) : 0;
    device->speed_mbps = speed_mbps > 0 ? (int)speed_mbps : UNKNOWN_SPEED_MBPS;
    if (file)
        fclose(file);
}

static bool is_listed(const char *name)
{
    for (int i = 0; i < device_count; i++)
        if (strcmp(devices[i].name, name) == 0)
            return true;
    return false;
}

static void add_family(const struct ifaddrs *all, const char *pattern, int family, int most)
{
    for (const struct ifaddrs *one = all; one && device_count < most; one = one->ifa_next) {
        struct device *device = &devices[device_count];

        if (!one->ifa_addr || one->ifa_addr->sa_family != family ||
            !(one->ifa_flags & IFF_RUNNING) || !matches(pattern, one->ifa_name) ||
            is_listed(one->ifa_name) || !format_address(one->ifa_addr, device->address))
            continue;
        snprintf(device->name, sizeof(device->name), "%s", one->ifa_name);
        read_hardware(device);
        device_count++;
    }
}

/* Null if the variable is unset or blank. */
static const char *read_word(const char *variable, char word[256])
{
    const char *text = getenv(variable);

    return text && sscanf(text, "%255s", word) == 1 ? word : NULL;
}

static void add_matching(const struct ifaddrs *all, const char *pattern, int most)
{
    char family[256] = "";

    read_word("NCCL_SOCKET_FAMILY", family);
    if (strcmp(family, "AF_INET6") != 0)
        add_family(all, pattern, AF_INET, most);
    if (strcmp(family, "AF_INET") != 0)
        add_family(all, pattern, AF_INET6, most);
}

struct choice {
    const char *variable; /* that decided, or null */
    char value[GPUNET_SETTING_MAX];
};

/* The config file may name it too. A value that the library refuses is still the one to report. */
static bool read_interface(char name[GPUNET_SETTING_MAX])
{
    if (gpunet_setting_get("iface", name, GPUNET_SETTING_MAX) < 0)
        return read_word("GPUNET_IFACE", name);
    return name[0];
}

static void choose(const struct ifaddrs *all, struct choice *choice)
{
    /* In NCCL's own order, so this is where its ranks have already reached each other. */
    static const char *const defaults[] = {"ib", "^docker,lo,virbr", "docker", "lo"};
    char exact[GPUNET_SETTING_MAX + 1];

    if (read_interface(choice->value)) {
        choice->variable = "GPUNET_IFACE";
        snprintf(exact, sizeof(exact), "=%s", choice->value);
        add_matching(all, exact, 1);
        return;
    }
    if (read_word("NCCL_SOCKET_IFNAME", choice->value)) {
        choice->variable = "NCCL_SOCKET_IFNAME";
        add_matching(all, choice->value, DEVICES_MAX);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(defaults); i++)
        add_matching(all, defaults[i], 1);
}

static enum nccl_result find(void)
{
    struct choice choice = {0};
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return report_failure(NCCL_SYSTEM_ERROR, "cannot list the interfaces: %s", strerror(errno));
    choose(all, &choice);
    freeifaddrs(all);
    if (!device_count && choice.variable)
        return report_failure(NCCL_INVALID_USAGE,
                              "%s=%s names no interface that is up and has an address: see "
                              "`ip address`",
                              choice.variable, choice.value);
    if (!device_count)
        return report_failure(NCCL_SYSTEM_ERROR, "no interface is up and has an address");
    for (int i = 0; i < device_count; i++)
        report_info("version %s, device %d is %s at %d Mb/s", gpunet_version(), i, devices[i].name,
                    devices[i].speed_mbps);
    return NCCL_SUCCESS;
}

enum nccl_result devices_find(void)
{
    /* NCCL may initialise the plugin again while another communicator reads the list. */
    enum nccl_result result = device_count ? NCCL_SUCCESS : find();

    if (!result || !key_is_wanted())
        return result;
    /* NCCL replaces a plugin that fails here with its own transport, which does not encrypt. */
    devices[0] = (struct device){.name = "none", .speed_mbps = UNKNOWN_SPEED_MBPS};
    device_count = 1;
    return NCCL_SUCCESS;
}

enum nccl_result devices_count(int *count)
{
    *count = device_count;
    return NCCL_SUCCESS;
}

static enum nccl_result check_index(int device)
{
    if (device >= 0 && device < device_count)
        return NCCL_SUCCESS;
    return report_failure(NCCL_INVALID_ARGUMENT, "there is no device %d among %d", device,
                          device_count);
}

enum nccl_result devices_describe(int device, struct nccl_properties *properties)
{
    enum nccl_result result = check_index(device);

    if (result)
        return result;
    *properties = (struct nccl_properties){
        .name = devices[device].name,
        .pci_path = devices[device].pci_path[0] ? devices[device].pci_path : NULL,
        .guid = (uint64_t)device,
        .memory_kinds = NCCL_MEMORY_HOST,
        .speed_mbps = devices[device].speed_mbps,
        .connections_max = SOCKETS_MAX,
        .grouped_receives_max = 1,
        .member_count = 1,
        .members = {device},
        .message_bytes_max = DEVICES_MESSAGE_BYTES_MAX,
        .collective_bytes_max = DEVICES_MESSAGE_BYTES_MAX,
    };
    return NCCL_SUCCESS;
}

enum nccl_result devices_address(int device, const char **address)
{
    enum nccl_result result = check_index(device);

    if (!result && !devices[device].address[0])
        return report_failure(NCCL_INVALID_USAGE,
                              "there is no interface to use (see above), and with GPUNET_KEY_FILE "
                              "set NCCL may not fall back to its own transports");
    if (!result)
        *address = devices[device].address;
    return result;
}
