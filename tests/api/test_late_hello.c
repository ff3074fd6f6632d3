/* A ring of xdp or dpdk may still hold a HELLO for a port that has just closed. */
#include <unistd.h>

#include "core/flow.h"
#include "harness.h"
#include "socket/port.h"

static void its_flow_does_not_close_the_port_under_the_next_listener(void **state)
{
    struct gpunet_endpoint_options wanted = {.size = sizeof(wanted), .interface = "lo"};
    struct gpunet_socket_options options = {.size = sizeof(options)};
    struct address peer = address_from_ipv4((uint8_t[]){127, 0, 0, 1}, 0);
    char address[GPUNET_ADDRESS_MAX];
    struct pair *pair = *state;
    struct gpunet_endpoint *endpoint;
    struct flow *flow;

    pair_close(pair);
    assert_ok(gpunet_endpoint_open(&wanted, &endpoint));
    options.endpoint = endpoint;
    close(open_silent_port(address));
    peer.port = (uint16_t)strtoul(strchr(address, ':') + 1, NULL, 10);
    engine_lock(endpoint->engine);
    flow = flow_create(endpoint->node, &peer, peer.port);
    engine_unlock(endpoint->engine);
    assert_non_null(flow);

    assert_ok(gpunet_listen(address, &options, &pair->listener));
    engine_lock(endpoint->engine);
    flow_destroy(flow);
    port_close_unused(endpoint);
    engine_unlock(endpoint->engine);
    gpunet_endpoint_close(endpoint);
    assert_ok(gpunet_connect(address, NULL, &pair->client));
    assert_ok(gpunet_accept(pair->listener, PATIENCE_MS, &pair->server));
    send_and_check(pair->client, pair->server, 10);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        api_test(its_flow_does_not_close_the_port_under_the_next_listener),
    };

    return run_test_group(tests, argc, argv);
}
