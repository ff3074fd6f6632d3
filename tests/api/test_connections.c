/* Endpoints, listeners, connecting, closing, and option structs. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* A back end may open each path's source port when it first sends on it. */
#define PATHS_OPENED_LATE 64

static const char *with_port_of(const char *host, const struct gpunet_listener *listener,
                                const char *suffix)
{
    char *text = (char *)blank_buffer(GPUNET_ADDRESS_MAX);

    snprintf(text, GPUNET_ADDRESS_MAX, "%s:%lu%s", host,
             strtoul(strrchr(gpunet_listener_address(listener), ':') + 1, NULL, 10), suffix);
    return text;
}

static void connect_and_talk(struct gpunet_listener *listener, const char *address)
{
    struct pair pair = {0};

    assert_ok(gpunet_connect(address, NULL, &pair.client));
    assert_ok(gpunet_accept(listener, PATIENCE_MS, &pair.server));
    send_and_check(pair.client, pair.server, 100000);
    send_and_check(pair.server, pair.client, 10);
    pair_close(&pair);
}

static bool has_ipv6_loopback(void)
{
    struct sockaddr_in6 local = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int descriptor = socket(AF_INET6, SOCK_DGRAM, 0);
    bool bound = bind(descriptor, (struct sockaddr *)&local, sizeof(local)) == 0;

    close(descriptor);
    return bound;
}

static void the_version_is_that_of_the_build(void **state UNUSED)
{
    assert_string_equal(gpunet_version(), GPUNET_VERSION);
}

static void info_describes_the_connection(void **state)
{
    struct pair *pair = *state;
    struct gpunet_socket_info info;

    send_and_check(pair->client, pair->server, LARGE_BYTES);
    info = socket_info(pair->client);
    assert_string_equal(info.backend, "udp");
    assert_true(strlen(info.backend_reason) > 0);
    assert_string_equal(info.interface, "lo");
    assert_string_equal(info.peer, gpunet_listener_address(pair->listener));
    assert_string_equal(info.local_host, "127.0.0.1");
    assert_true(info.bytes_acked >= LARGE_BYTES);
    assert_true(info.packets_sent >= LARGE_BYTES / info.datagram_bytes);
    assert_true(info.rtt_ns > 0 && info.window_bytes > 0 && info.paths > 1);
    assert_true(socket_info(pair->server).bytes_received >= LARGE_BYTES);
}

static void info_fills_no_more_than_its_size(void **state)
{
    size_t size = offsetof(struct gpunet_socket_info, interface);
    struct gpunet_socket_info info = {.size = size};
    struct pair *pair = *state;

    assert_ok(gpunet_socket_get_info(pair->client, &info));
    assert_string_equal(info.backend, "udp");
    assert_true(is_blank((uint8_t *)&info + size, sizeof(info) - size));
    info.size = 0;
    assert_result(gpunet_socket_get_info(pair->client, &info), -EINVAL);
}

static void ipv6_works(void **state UNUSED)
{
    struct pair pair;

    if (!has_ipv6_loopback())
        skip();
    pair_open(&pair, "[::1]:0", NULL, NULL);
    send_and_check(pair.client, pair.server, LARGE_BYTES);
    assert_string_equal(socket_info(pair.client).local_host, "[::1]");
    assert_memory_equal(socket_info(pair.server).peer, "[::1]:", 6);
    pair_close(&pair);
}

static void a_bare_port_listens_on_both_families(void **state UNUSED)
{
    struct gpunet_listener *listener;

    assert_ok(gpunet_listen(":0", NULL, &listener));
    connect_and_talk(listener, with_port_of("127.0.0.1", listener, ""));
    connect_and_talk(listener, with_port_of("localhost", listener, ""));
    if (has_ipv6_loopback())
        connect_and_talk(listener, with_port_of("[::1]", listener, ""));
    gpunet_listener_close(listener);
}

static void services_tell_listeners_on_one_port_apart(void **state)
{
    struct pair *pair = *state;
    const char *address = with_port_of("127.0.0.1", pair->listener, "/7");
    struct gpunet_listener *listener;
    struct gpunet_listener *again;
    struct gpunet_socket *socket;

    assert_ok(gpunet_listen(address, NULL, &listener));
    assert_string_equal(gpunet_listener_address(listener), address);
    assert_result(gpunet_listen(address, NULL, &again), -EADDRINUSE);
    connect_and_talk(listener, address);
    assert_result(gpunet_accept(pair->listener, 0, &socket), -ETIMEDOUT);
    assert_result(gpunet_connect(with_port_of("127.0.0.1", listener, "/8"), NULL, &socket),
                  -ECONNREFUSED);
    gpunet_listener_close(listener);
    connect_and_talk(pair->listener, gpunet_listener_address(pair->listener));
}

static void a_port_that_is_taken_is_refused(void **state UNUSED)
{
    char address[GPUNET_ADDRESS_MAX];
    int silent = open_silent_port(address);
    struct gpunet_listener *listener;

    assert_result(gpunet_listen(address, NULL, &listener), -EADDRINUSE);
    assert_error_mentions(strchr(address, ':') + 1);
    close(silent);
}

static void a_port_can_be_listened_on_again_at_once(void **state)
{
    struct pair *pair = *state;
    const char *address = with_port_of("127.0.0.1", pair->listener, "");

    gpunet_listener_close(pair->listener);
    assert_ok(gpunet_listen(address, NULL, &pair->listener));
    connect_and_talk(pair->listener, address);
    pair_close(pair);
    pair_open(pair, address, NULL, NULL);
    send_and_check(pair->client, pair->server, 10);
}

static void nobody_listening_is_refused(void **state UNUSED)
{
    char address[GPUNET_ADDRESS_MAX];
    int silent = open_silent_port(address);
    struct sockaddr_in self;
    socklen_t length = sizeof(self);
    struct gpunet_socket *socket;

    /* Connected to itself, the port stays ours, yet others get "port unreachable". */
    assert_int_equal(getsockname(silent, (struct sockaddr *)&self, &length), 0);
    assert_int_equal(connect(silent, (struct sockaddr *)&self, length), 0);
    assert_result(gpunet_connect(address, NULL, &socket), -ECONNREFUSED);
    assert_error_mentions(address);
    close(silent);
}

static void nobody_answering_times_out(void **state UNUSED)
{
    struct gpunet_socket_options options = {.size = sizeof(options), .connect_timeout_ms = 100};
    char address[GPUNET_ADDRESS_MAX];
    int silent = open_silent_port(address);
    uint64_t start_ns = clock_now_ns();
    struct gpunet_socket *socket;

    assert_result(gpunet_connect(address, &options, &socket), -ETIMEDOUT);
    assert_true(elapsed_ms(start_ns) >= 100);
    assert_error_mentions(address);
    close(silent);
}

static void an_asynchronous_connect_takes_operations_at_once(void **state)
{
    struct gpunet_socket_options options = {.size = sizeof(options), .flags = GPUNET_CONNECT_ASYNC};
    struct pair *pair = *state;
    uint8_t *received = blank_buffer(LARGE_BYTES);
    struct pair second = {0};

    assert_ok(gpunet_connect(gpunet_listener_address(pair->listener), &options, &second.client));
    assert_ok(gpunet_post_send(second.client, message_buffer(LARGE_BYTES, 1), LARGE_BYTES,
                               pair->queue, 0));
    assert_ok(gpunet_accept(pair->listener, PATIENCE_MS, &second.server));
    assert_ok(gpunet_recv(second.server, received, LARGE_BYTES, NULL));
    assert_true(is_message(received, LARGE_BYTES, 1));
    assert_ok(next_completion(pair->queue).status);
    assert_ok(gpunet_socket_wait_connected(second.client, 0));
    pair_close(&second);
}

static void a_failed_asynchronous_connect_fails_its_operations(void **state)
{
    struct gpunet_socket_options options = {
        .size = sizeof(options), .flags = GPUNET_CONNECT_ASYNC, .connect_timeout_ms = 200};
    char address[GPUNET_ADDRESS_MAX];
    int silent = open_silent_port(address);
    struct pair *pair = *state;
    struct gpunet_socket *socket;

    assert_ok(gpunet_connect(address, &options, &socket));
    assert_ok(gpunet_post_send(socket, "x", 1, pair->queue, 0));
    assert_result(next_completion(pair->queue).status, -ETIMEDOUT);
    assert_result(gpunet_socket_wait_connected(socket, GPUNET_FOREVER), -ETIMEDOUT);
    assert_result(gpunet_close(socket), -ETIMEDOUT);

    options.connect_timeout_ms = 10 * PATIENCE_MS;
    assert_ok(gpunet_connect(address, &options, &socket));
    assert_result(gpunet_socket_wait_connected(socket, 0), -EINPROGRESS);
    assert_result(gpunet_socket_wait_connected(socket, MOMENT_MS), -EINPROGRESS);
    gpunet_socket_set_timeout(socket, MOMENT_MS);
    gpunet_close(socket);
    close(silent);
}

static void accept_times_out(void **state)
{
    struct pair *pair = *state;
    uint64_t start_ns = clock_now_ns();
    struct gpunet_socket *socket;

    assert_result(gpunet_accept(pair->listener, 0, &socket), -ETIMEDOUT);
    assert_result(gpunet_accept(pair->listener, MOMENT_MS, &socket), -ETIMEDOUT);
    assert_true(elapsed_ms(start_ns) >= MOMENT_MS);
}

static void the_backlog_bounds_connections_that_wait(void **state UNUSED)
{
    struct gpunet_socket_options options = {.size = sizeof(options), .backlog = 1};
    struct gpunet_socket *waiting;
    struct gpunet_socket *refused;
    struct pair pair;

    pair_open(&pair, "127.0.0.1:0", &options, NULL);
    assert_ok(gpunet_connect(gpunet_listener_address(pair.listener), NULL, &waiting));
    assert_true(gpunet_connect(gpunet_listener_address(pair.listener), NULL, &refused) < 0);
    assert_ok(gpunet_close(waiting));
    pair_close(&pair);
}

static void closing_a_listener_resets_only_what_was_not_accepted(void **state)
{
    struct pair *pair = *state;
    const char *address = with_port_of("127.0.0.1", pair->listener, "");
    struct gpunet_socket *waiting;

    assert_ok(gpunet_connect(address, NULL, &waiting));
    gpunet_listener_close(pair->listener);
    pair->listener = NULL;
    assert_result(gpunet_recv(waiting, blank_buffer(1), 1, NULL), -ECONNRESET);
    gpunet_close(waiting);
    assert_result(gpunet_connect(address, NULL, &waiting), -ECONNREFUSED);
    send_and_check(pair->client, pair->server, LARGE_BYTES);
}

static void what_was_sent_and_closed_before_accept_is_read(void **state)
{
    struct pair *pair = *state;
    struct gpunet_socket *socket;
    char text[6];

    assert_ok(gpunet_connect(gpunet_listener_address(pair->listener), NULL, &socket));
    assert_ok(gpunet_send(socket, "hello", 6));
    assert_ok(gpunet_close(socket));
    assert_ok(gpunet_accept(pair->listener, PATIENCE_MS, &socket));
    assert_ok(gpunet_recv(socket, text, sizeof(text), NULL));
    assert_string_equal(text, "hello");
    assert_result(gpunet_recv(socket, text, sizeof(text), NULL), -EPIPE);
    assert_ok(gpunet_close(socket));
}

static void an_endpoint_lives_until_its_last_socket_closes(void **state UNUSED)
{
    static const char *const policies[] = {"reps", "p2c", "spray", "single"};

    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        struct gpunet_endpoint_options own = {sizeof(own), "udp", "lo", policies[i], .paths = 5};
        struct gpunet_socket_options options = {.size = sizeof(options)};
        size_t threads = count_threads();
        struct pair pair;

        assert_ok(gpunet_endpoint_open(&own, &options.endpoint));
        pair_open(&pair, "127.0.0.1:0", i % 2 ? &options : NULL, &options);
        gpunet_endpoint_close(options.endpoint);
        send_and_check(pair.client, pair.server, LARGE_BYTES);
        assert_int_equal(socket_info(pair.client).paths, 5);
        pair_close(&pair);
        await(count_threads() == threads);
    }
}

static void bad_endpoint_options_are_named(void **state UNUSED)
{
    size_t size = sizeof(struct gpunet_endpoint_options);
    const struct {
        struct gpunet_endpoint_options options;
        const char *words;
    } cases[] = {
        {{size, .backend = "pigeon"}, "pigeon"},     {{size, .interface = "absent0"}, "absent0"},
        {{size, .path_policy = "scenic"}, "scenic"}, {{size, .paths = 100000}, "100000"},
        {{size, .reserved = 1}, "does not have"},    {{0}, "size"},
    };
    struct gpunet_endpoint *endpoint;

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_true(gpunet_endpoint_open(&cases[i].options, &endpoint) < 0);
        assert_error_mentions(cases[i].words);
    }
    setenv("GPUNET_TIMEOUT", "soon", 1);
    assert_result(gpunet_endpoint_open(NULL, &endpoint), -EINVAL);
    assert_error_mentions("GPUNET_TIMEOUT");
}

static void options_from_an_older_header_are_not_read_past_their_end(void **state UNUSED)
{
    struct gpunet_socket_options options;
    struct pair pair;

    memset(&options, 0xff, sizeof(options));
    options.size = offsetof(struct gpunet_socket_options, flags);
    options.endpoint = NULL;
    pair_open(&pair, "127.0.0.1:0", &options, &options);
    pair_close(&pair);
}

static void options_from_a_newer_header_work_unless_they_ask_for_more(void **state UNUSED)
{
    struct {
        struct gpunet_socket_options known;
        uint64_t future;
    } options = {.known.size = sizeof(options)};
    struct pair pair;

    pair_open(&pair, "127.0.0.1:0", &options.known, &options.known);
    pair_close(&pair);
    options.future = 1;
    assert_result(gpunet_listen("127.0.0.1:0", &options.known, &pair.listener), -E2BIG);
}

static void bad_addresses_and_arguments_are_refused(void **state)
{
    static const char *const addresses[] = {
        "",       "127.0.0.1",    "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:-1",
        "[::1:0", "127.0.0.1:0/", NULL};
    struct gpunet_socket_options options = {.size = sizeof(options), .flags = 1U << 20};
    struct pair *pair = *state;
    const char *good = gpunet_listener_address(pair->listener);
    struct gpunet_listener *listener;
    struct gpunet_socket *socket;

    for (size_t i = 0; i < ARRAY_LENGTH(addresses); i++) {
        assert_result(gpunet_listen(addresses[i], NULL, &listener), -EINVAL);
        assert_result(gpunet_connect(addresses[i], NULL, &socket), -EINVAL);
    }
    assert_result(gpunet_connect("127.0.0.1:0", NULL, &socket), -EINVAL);
    assert_result(gpunet_connect(good, &options, &socket), -EINVAL);
    assert_result(gpunet_connect(good, NULL, NULL), -EINVAL);
    assert_result(gpunet_listen("127.0.0.1:0", NULL, NULL), -EINVAL);
    assert_result(gpunet_accept(NULL, 0, &socket), -EINVAL);
    assert_result(gpunet_accept(pair->listener, 0, NULL), -EINVAL);
    assert_result(gpunet_endpoint_open(NULL, NULL), -EINVAL);
}

static void a_thousand_sockets_need_no_more_descriptors_or_threads(void **state)
{
    struct gpunet_socket *sockets[2000];
    size_t descriptors = count_descriptors();
    size_t threads = count_threads();
    struct pair *pair = *state;

    for (size_t i = 0; i < 1000; i++)
        assert_ok(gpunet_connect(gpunet_listener_address(pair->listener), NULL, &sockets[i]));
    for (size_t i = 0; i < 1000; i++) {
        size_t number;

        assert_ok(gpunet_accept(pair->listener, PATIENCE_MS, &sockets[1000 + i]));
        assert_ok(gpunet_send(sockets[1000 + i], &i, sizeof(i)));
        assert_ok(gpunet_recv(sockets[i], &number, sizeof(number), NULL));
        assert_int_equal(number, i);
    }
    assert_in_range(count_descriptors(), 0, descriptors + PATHS_OPENED_LATE);
    assert_int_equal(count_threads(), threads);
    for (size_t i = 0; i < ARRAY_LENGTH(sockets); i++)
        assert_ok(gpunet_close(sockets[i]));
}

static void descriptors_close_on_exec_and_signals_are_left_alone(void **state)
{
    struct pair *pair = *state;
    bool inherited[512];
    struct sigaction action;

    pair_close(pair);
    for (int i = 0; i < 512; i++)
        inherited[i] = fcntl(i, F_GETFD) >= 0;
    pair_open(pair, "127.0.0.1:0", NULL, NULL);
    assert_true(gpunet_queue_fd(pair->queue) >= 0);
    send_and_check(pair->client, pair->server, LARGE_BYTES);
    for (int i = 0; i < 512; i++)
        assert_true(inherited[i] || fcntl(i, F_GETFD) != 0);
    assert_int_equal(sigaction(SIGINT, NULL, &action), 0);
    assert_true(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
}

/* Forks a server that accepts, and then stays until it is killed or the test ends. */
static pid_t connect_to_child(struct pair *pair, uint32_t peer_timeout_ms)
{
    struct gpunet_endpoint_options own = {sizeof(own), .peer_timeout_ms = peer_timeout_ms};
    struct gpunet_socket_options options = {.size = sizeof(options)};
    char address[GPUNET_ADDRESS_MAX] = "";
    int ends[2];
    pid_t child;

    pair_close(pair);
    assert_int_equal(pipe(ends), 0);
    child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (gpunet_listen("127.0.0.1:0", NULL, &pair->listener) == 0 &&
            dprintf(ends[1], "%s", gpunet_listener_address(pair->listener)) > 0 &&
            gpunet_accept(pair->listener, PATIENCE_MS, &pair->server) == 0)
            gpunet_recv(pair->server, blank_buffer(LARGE_BYTES), LARGE_BYTES, NULL);
        sleep_ms(PATIENCE_MS);
        _exit(0);
    }
    close(ends[1]);
    assert_true(read(ends[0], address, sizeof(address) - 1) > 0);
    close(ends[0]);
    assert_ok(gpunet_endpoint_open(&own, &options.endpoint));
    assert_ok(gpunet_connect(address, &options, &pair->client));
    gpunet_endpoint_close(options.endpoint);
    return child;
}

static void signal_child(pid_t child, int signal)
{
    assert_int_equal(kill(child, signal), 0);
    assert_int_equal(waitpid(child, NULL, WUNTRACED | WCONTINUED), child);
}

static void a_killed_peer_fails_a_receive_that_has_no_timeout(void **state)
{
    struct pair *pair = *state;

    signal_child(connect_to_child(pair, 4000), SIGKILL);
    assert_result(gpunet_recv(pair->client, blank_buffer(1), 1, NULL), -ECONNRESET);
    assert_error_mentions("127.0.0.1");
}

static void a_silent_peer_fails_the_socket_at_the_peer_timeout(void **state)
{
    struct pair *pair = *state;
    pid_t child = connect_to_child(pair, 500);

    signal_child(child, SIGSTOP);
    assert_result(gpunet_send(pair->client, blank_buffer(LARGE_BYTES), LARGE_BYTES), -ETIMEDOUT);
    assert_error_mentions("127.0.0.1");
    assert_result(gpunet_socket_error(pair->client), -ETIMEDOUT);
    signal_child(child, SIGKILL);
}

static void a_paused_peer_is_no_error(void **state)
{
    struct pair *pair = *state;
    pid_t child = connect_to_child(pair, PATIENCE_MS);

    signal_child(child, SIGSTOP);
    assert_ok(gpunet_queue_create(&pair->queue));
    assert_ok(
        gpunet_post_send(pair->client, blank_buffer(LARGE_BYTES), LARGE_BYTES, pair->queue, 0));
    sleep_ms(10 * MOMENT_MS);
    signal_child(child, SIGCONT);
    assert_ok(next_completion(pair->queue).status);
    assert_ok(close_socket(&pair->client));
    signal_child(child, SIGKILL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        api_test(the_version_is_that_of_the_build),
        api_test(info_describes_the_connection),
        api_test(info_fills_no_more_than_its_size),
        api_test(ipv6_works),
        api_test(a_bare_port_listens_on_both_families),
        api_test(services_tell_listeners_on_one_port_apart),
        api_test(a_port_that_is_taken_is_refused),
        api_test(a_port_can_be_listened_on_again_at_once),
        api_test(nobody_listening_is_refused),
        api_test(nobody_answering_times_out),
        api_test(an_asynchronous_connect_takes_operations_at_once),
        api_test(a_failed_asynchronous_connect_fails_its_operations),
        api_test(accept_times_out),
        api_test(the_backlog_bounds_connections_that_wait),
        api_test(closing_a_listener_resets_only_what_was_not_accepted),
        api_test(what_was_sent_and_closed_before_accept_is_read),
        api_test(an_endpoint_lives_until_its_last_socket_closes),
        api_test(bad_endpoint_options_are_named),
        api_test(options_from_an_older_header_are_not_read_past_their_end),
        api_test(options_from_a_newer_header_work_unless_they_ask_for_more),
        api_test(bad_addresses_and_arguments_are_refused),
        api_test(a_thousand_sockets_need_no_more_descriptors_or_threads),
        api_test(descriptors_close_on_exec_and_signals_are_left_alone),
        api_test(a_killed_peer_fails_a_receive_that_has_no_timeout),
        api_test(a_silent_peer_fails_the_socket_at_the_peer_timeout),
        api_test(a_paused_peer_is_no_error),
    };

    return run_test_group(tests, argc, argv);
}
