#include "socket/port.h"

#include <errno.h>
#include <stdlib.h>

#include "core/census.h"
#include "socket/crew.h"

int port_add_home(struct gpunet_endpoint *endpoint)
{
    struct port *port = calloc(1, sizeof(*port));

    if (!port)
        return error_set(-ENOMEM, "out of memory for a port");
    port->local.port = endpoint->backend.io->home_port;
    port->users = 1;
    port->anonymous = true;
    list_append(&endpoint->ports, &port->link);
    return 0;
}

static bool serves(const struct port *port, const struct address *local)
{
    bool same_host = address_same_host(&port->local, local) ||
                     (address_is_wildcard(&port->local) && address_is_wildcard(local));

    return same_host && (local->port ? port->local.port == local->port : port->anonymous);
}

static int open_port(struct gpunet_endpoint *endpoint, const struct address *local,
                     struct port **port)
{
    struct io *io = endpoint->backend.io;
    struct port *made = calloc(1, sizeof(*made));
    int error;

    if (!made)
        return error_set(-ENOMEM, "out of memory for a port");
    made->local = *local;
    made->anonymous = local->port == 0;
    crew_vacate_port(endpoint, local->port);
    error = io->operations->add_port(io, &made->local);
    if (error) {
        free(made);
        return error;
    }
    /* A HELLO that was already in a ring when the port last closed has made a flow. */
    made->users = 1 + census_count_flows_on_port(endpoint->node, made->local.port);
    list_append(&endpoint->ports, &made->link);
    *port = made;
    return 0;
}

int port_acquire(struct gpunet_endpoint *endpoint, const struct address *local, struct port **port)
{
    list_for_each(link, &endpoint->ports) {
        *port = container_of(link, struct port, link);
        if (serves(*port, local)) {
            (*port)->users++;
            return 0;
        }
        /* The core knows a port by its number alone. */
        if ((*port)->local.port == local->port)
            return error_set(-EADDRINUSE, "this process uses UDP port %u on another address",
                             local->port);
    }
    return open_port(endpoint, local, port);
}

void port_on_use(void *context, uint16_t number, int change)
{
    struct gpunet_endpoint *endpoint = context;

    list_for_each(link, &endpoint->ports) {
        struct port *port = container_of(link, struct port, link);

        if (port->local.port == number) {
            port->users += (unsigned)change;
            endpoint->has_unused_port |= port->users == 0;
            return;
        }
    }
}

void port_close_unused(struct gpunet_endpoint *endpoint)
{
    struct io *io = endpoint->backend.io;

    endpoint->has_unused_port = false;
    list_for_each(link, &endpoint->ports) {
        struct port *port = container_of(link, struct port, link);

        if (port->users == 0) {
            io->operations->remove_port(io, port->local.port);
            list_remove(&port->link);
            free(port);
        }
    }
}

void port_free_all(struct gpunet_endpoint *endpoint)
{
    list_for_each(link, &endpoint->ports)
        free(container_of(link, struct port, link));
    list_init(&endpoint->ports);
}
