/* The ways into a group: a launcher's environment, an id, or a parent group. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/random.h"
#include "coll/rendezvous.h"
#include "ctrl/launcher.h"
#include "ctrl/settings.h"
#include "socket/options.h"

#define ADDRESS_MAX (LAUNCHER_ADDRESS_MAX + 16)

/* A listener that waits for its id to be joined with. */
struct made_id {
    struct list link;
    struct gpunet_listener *door;
    unsigned generation;
};

struct split_entry {
    int32_t color;
    int32_t key;
    int32_t rank;
    int32_t status;
    struct card card;
};

static pthread_mutex_t ids_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list ids = {&ids, &ids};

static void add_service(char address[ADDRESS_MAX], uint64_t hash)
{
    size_t length = strlen(address);

    snprintf(address + length, ADDRESS_MAX - length, "/%u", (unsigned)(hash >> 32) | 1);
}

int gpunet_group_id_create(const char *host, char id[GPUNET_GROUP_ID_MAX])
{
    char address[ADDRESS_MAX];
    struct made_id *made;
    int status = launcher_format_address(host ? host : "", 0, address);

    if (status < 0)
        return status;
    if (!id)
        return error_set(-EINVAL, "the id is a null pointer");
    /* So that a stale id does not lead to a later process that has the same port. */
    add_service(address, random_mix(clock_read_ns(CLOCK_REALTIME)));
    made = malloc(sizeof(*made));
    status = made ? gpunet_listen(address, NULL, &made->door) : error_set(-ENOMEM, "out of memory");
    if (status != 0) {
        free(made);
        return status;
    }
    made->generation = fork_generation();
    snprintf(id, GPUNET_GROUP_ID_MAX, "%s", gpunet_listener_address(made->door));
    pthread_mutex_lock(&ids_lock);
    list_append(&ids, &made->link);
    pthread_mutex_unlock(&ids_lock);
    return 0;
}

static struct gpunet_listener *take_door(const char *id)
{
    struct gpunet_listener *door = NULL;

    pthread_mutex_lock(&ids_lock);
    list_for_each(link, &ids) {
        struct made_id *made = container_of(link, struct made_id, link);

        if (fork_is_inherited(made->generation) ||
            strcmp(gpunet_listener_address(made->door), id) != 0)
            continue;
        door = made->door;
        list_remove(link);
        free(made);
        break;
    }
    pthread_mutex_unlock(&ids_lock);
    return door;
}

void gpunet_group_id_discard(const char *id)
{
    struct gpunet_listener *door = id ? take_door(id) : NULL;

    if (door)
        gpunet_listener_close(door);
}

/* A name may mean one address here and another to the peers, so it is no guide to listening. */
static bool has_literal_host(const char *address, const char *port)
{
    char host[ADDRESS_MAX];
    struct in_addr ip;

    snprintf(host, sizeof(host), "%.*s", (int)(port - address), address);
    return host[0] == '[' || strcmp(host, "localhost") == 0 || inet_pton(AF_INET, host, &ip) == 1;
}

static int open_door(const struct gpunet_group *group, const char *address,
                     struct gpunet_listener **door)
{
    struct gpunet_socket_options options = {.size = sizeof(options), .endpoint = group->endpoint};
    const char *port = strrchr(address, ':');
    int status = -EADDRNOTAVAIL;

    if (!port)
        return error_set(-EINVAL, "\"%s\" is neither a group's id nor HOST:PORT", address);
    if (has_literal_host(address, port))
        status = gpunet_listen(address, &options, door);
    if (status == -EADDRNOTAVAIL)
        status = gpunet_listen(port, &options, door);
    if (status == -EADDRINUSE)
        return error_set(status,
                         "%s: another process is rank 0 or made the id, or another job has the "
                         "same port; give each its own (MASTER_PORT)",
                         error_text());
    return status;
}

static int meet(struct rendezvous *rendezvous, const char *address)
{
    struct gpunet_listener *door;
    int status;

    if (rendezvous->group->rank > 0)
        return rendezvous_follow(rendezvous, address);
    door = take_door(address);
    status = door ? 0 : open_door(rendezvous->group, address, &door);
    if (status < 0)
        return error_set(status, "rank 0 cannot listen for the others: %s", error_text());
    return rendezvous_lead(rendezvous, door);
}

static int connect_ranks(struct gpunet_group *group, const char *address, bool has_interface)
{
    struct rendezvous rendezvous = {
        .group = group,
        .deadline_ns = clock_now_ns() + group->join_timeout_ms * MILLISECOND,
        .has_interface = has_interface,
        .cards = calloc((size_t)group->size, sizeof(struct card)),
    };
    int status =
        rendezvous.cards ? meet(&rendezvous, address) : error_set(-ENOMEM, "out of memory");

    if (status == 0)
        status = mesh_connect(group, rendezvous.listener, rendezvous.cards);
    if (rendezvous.listener)
        gpunet_listener_close(rendezvous.listener);
    free(rendezvous.cards);
    return status;
}

/* Hands the group over, or closes it and keeps the error text. */
static int conclude(struct gpunet_group *made, int status, struct gpunet_group **group)
{
    char text[ERROR_TEXT_MAX];

    if (status == 0) {
        *group = made;
        return 0;
    }
    snprintf(text, sizeof(text), "%s", error_text());
    gpunet_group_close(made);
    return error_set(status, "%s", text);
}

/* An address with no service gets one from the group's name and job, which keeps others out. */
static int join(const char *root, const char *job, int rank, int size,
                const struct gpunet_group_options *options, struct gpunet_group **group)
{
    struct gpunet_group_options known;
    struct settings settings;
    struct gpunet_group *made;
    char address[ADDRESS_MAX];
    int status = OPTIONS_COPY_RESERVED(&known, options, "gpunet_group_options");

    if (size < 1 || size > GROUP_SIZE_MAX || rank < 0 || rank >= size)
        return error_set(-EINVAL,
                         "there is no rank %d of %d: ranks count from 0, in groups of 1 to %d",
                         rank, size, GROUP_SIZE_MAX);
    if (status == 0)
        status = settings_load(&settings);
    if (status == 0)
        status = group_create(rank, size, &made);
    if (status != 0)
        return status;
    made->endpoint = known.endpoint;
    made->join_timeout_ms = known.join_timeout_ms
                                ? known.join_timeout_ms
                                : (uint32_t)(settings.join_timeout_ns / MILLISECOND);
    snprintf(address, sizeof(address), "%s", root);
    if (!strchr(root, '/'))
        add_service(address, launcher_hash(launcher_hash(0, job), known.name ? known.name : ""));
    if (size > 1) {
        status = connect_ranks(made, address, known.endpoint || settings.interface[0]);
    } else {
        gpunet_group_id_discard(root);
        status = layout_make(&made->layout, made);
    }
    return conclude(made, status, group);
}

int gpunet_group_join(const struct gpunet_group_options *options, struct gpunet_group **group)
{
    struct launch launch;
    int status = group ? launcher_read(&launch) : error_set(-EINVAL, "`group` is a null pointer");

    return status != 0 ? status
                       : join(launch.root, launch.job, launch.rank, launch.size, options, group);
}

int gpunet_group_join_id(const char *id, int rank, int size,
                         const struct gpunet_group_options *options, struct gpunet_group **group)
{
    char trimmed[LAUNCHER_ADDRESS_MAX];

    if (!id || !group)
        return error_set(-EINVAL, "the id or `group` is a null pointer");
    /* An id that went through a file may have gained a line's end. */
    id += strspn(id, " \t\r\n");
    snprintf(trimmed, sizeof(trimmed), "%.*s", (int)strcspn(id, " \t\r\n"), id);
    return join(trimmed, "", rank, size, options, group);
}

static int compare_entries(const void *left, const void *right)
{
    const struct split_entry *a = left;
    const struct split_entry *b = right;

    if (a->color != b->color)
        return a->color < b->color ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->rank - b->rank;
}

/* Gives the cards of the ranks of one color in their new order, and returns how many there are. */
static int select_part(struct split_entry *entries, int count, const struct split_entry *own,
                       struct card *cards, int *rank)
{
    int size = 0;

    qsort(entries, (size_t)count, sizeof(*entries), compare_entries);
    for (int i = 0; i < count; i++) {
        if (entries[i].color != own->color)
            continue;
        if (entries[i].status < 0)
            return error_set(entries[i].status, "rank %d cannot listen for the new group: %s",
                             entries[i].rank, strerror(-entries[i].status));
        if (entries[i].rank == own->rank)
            *rank = size;
        cards[size++] = entries[i].card;
    }
    return size;
}

static int form_part(const struct gpunet_group *parent, struct split_entry *entries,
                     const struct split_entry *own, struct gpunet_listener *listener,
                     struct gpunet_group **part)
{
    struct card *cards = calloc((size_t)parent->size, sizeof(*cards));
    struct gpunet_group *made;
    int rank = 0;
    int size = cards ? select_part(entries, parent->size, own, cards, &rank)
                     : error_set(-ENOMEM, "out of memory");
    int status = size < 0 ? size : group_create(rank, size, &made);

    if (status == 0) {
        memcpy(made->host, parent->host, sizeof(made->host));
        made->endpoint = parent->endpoint;
        made->join_timeout_ms = parent->join_timeout_ms;
        made->timeout_ms = parent->timeout_ms;
        status = conclude(made, mesh_connect(made, listener, cards), part);
    }
    free(cards);
    return status;
}

int gpunet_group_split(struct gpunet_group *group, int color, int key, struct gpunet_group **part)
{
    struct gpunet_coll_options on_host = {.size = sizeof(on_host), .flags = GPUNET_COLL_HOST};
    struct gpunet_listener *listener = NULL;
    struct split_entry own = {.color = color, .key = key};
    struct split_entry *entries;
    int status;

    if (!group || !part)
        return error_set(-EINVAL, "the group or `part` is a null pointer");
    *part = NULL;
    entries = calloc((size_t)group->size, sizeof(*entries));
    if (!entries)
        return error_set(-ENOMEM, "out of memory");
    own.rank = group->rank;
    if (color >= 0 && group->size > 1)
        own.status = mesh_listen(group, &listener, &own.card);
    status = gpunet_allgather(group, &own, entries, sizeof(own), GPUNET_U8, &on_host);
    if (status == 0 && color >= 0)
        status = form_part(group, entries, &own, listener, part);
    if (listener)
        gpunet_listener_close(listener);
    free(entries);
    return status;
}
