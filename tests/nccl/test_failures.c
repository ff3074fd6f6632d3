/* Peers that are wrong, silent or dead, bad settings, and a communicator that is given up. */
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cursor.h"
#include "host.h"
#include "nccl/handle.h"
#include "wire/layout.h"
#include "wire/wire.h"

static uint8_t buffer[MIB];

/* A UDP socket of our own on loopback, and a handle that leads to it. */
static int open_mock(struct handle *handle)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    *handle = (struct handle){.magic = HANDLE_MAGIC, .version = HANDLE_VERSION};
    snprintf(handle->address, sizeof(handle->address), "127.0.0.1:%u/1", ntohs(address.sin_port));
    return fd;
}

static void refuse_as_next_version(int fd)
{
    struct wire_packet reset = {.type = WIRE_RESET, .reset.cause = WIRE_RESET_VERSION};
    struct sockaddr_in caller = {0};
    socklen_t caller_length = sizeof(caller);
    struct wire_packet hello;
    struct wire_ack ack;
    size_t length =
        (size_t)recvfrom(fd, buffer, sizeof(buffer), 0, (struct sockaddr *)&caller, &caller_length);

    assert_int_equal(wire_decode(buffer, length, &hello, &ack), 0);
    reset.flow_id = hello.handshake.source_id;
    caller.sin_port = htons(hello.handshake.port);
    length = wire_encode(&reset, buffer);
    buffer[LAYOUT_CRC_BYTES] = WIRE_VERSION + 1;
    cursor_write(buffer, layout_checksum(buffer, length, NULL, 0), LAYOUT_CRC_BYTES);
    assert_int_equal(sendto(fd, buffer, length, 0, (struct sockaddr *)&caller, caller_length),
                     length);
}

static void connect_returns_before_an_answer_and_names_another_wire_version(void **state UNUSED)
{
    struct handle handle;
    int fd = open_mock(&handle);
    void *connection;

    for (int i = 0; i < 10; i++) {
        assert_ok(net->connect(0, NULL, &handle, &connection, NULL));
        assert_null(connection);
        usleep(300);
    }
    refuse_as_next_version(fd);
    assert_result(host_connect(&handle, &connection), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("wire version"));
    close(fd);
}

static void a_peer_without_the_plugin_is_named_at_the_first_call(void **state UNUSED)
{
    union {
        struct sockaddr_in address; /* how the handles of NCCL's sockets and verbs begin */
        char bytes[NCCL_HANDLE_BYTES];
    } handle = {.address.sin_family = AF_INET};
    void *connection;
    void *listener;

    assert_result(net->connect(0, NULL, &handle, &connection, NULL), NCCL_INVALID_USAGE);
    assert_null(connection);
    assert_true(host_warned_of("does not use the gpunet plugin"));
    assert_ok(net->listen(0, &handle, &listener));
    assert_true(handle.address.sin_family != AF_INET && handle.address.sin_family != AF_INET6);
    handle.bytes[offsetof(struct handle, version)]++;
    assert_result(net->connect(0, NULL, &handle, &connection, NULL), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("the same gpunet on every host"));
    assert_ok(net->close_listen(listener));
}

/* A child that accepts one connection, makes one, and then only waits. */
static pid_t start_peer(struct link *link)
{
    char handle[NCCL_HANDLE_BYTES] = {0};
    void *listener;
    int ends[2];
    pid_t child;

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    child = fork();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    assert_ok(net->listen(0, handle, &listener));
    assert_int_equal(write(ends[!child], handle, sizeof(handle)), sizeof(handle));
    assert_int_equal(read(ends[!child], handle, sizeof(handle)), sizeof(handle));
    assert_ok(host_connect(handle, &link->send));
    link->receive = host_accept(listener);
    close(ends[0]);
    close(ends[1]);
    if (child == 0)
        for (;;)
            pause();
    return child;
}

static void lose_peer(int signal_number)
{
    struct link link;
    pid_t child = start_peer(&link);
    void *send = host_send(link.send, buffer, sizeof(buffer));
    void *receive = host_receive(link.receive, buffer, sizeof(buffer));

    kill(child, signal_number);
    assert_result(host_wait(receive, NULL), NCCL_REMOTE_ERROR);
    assert_true(host_warned_of("127.0.0.1"));
    assert_result(host_wait(send, NULL), NCCL_REMOTE_ERROR);
    assert_result(host_wait(host_send(link.send, buffer, 1), NULL), NCCL_REMOTE_ERROR);
    host_close_link(link);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void a_killed_peer_fails_every_request(void **state UNUSED)
{
    lose_peer(SIGKILL);
}

static void a_silent_peer_fails_every_request(void **state UNUSED)
{
    setenv("GPUNET_TIMEOUT", "1s", 1);
    lose_peer(SIGSTOP);
}

static void a_receive_that_is_too_small_fails_both_ends(void **state UNUSED)
{
    struct link link = host_open_link();
    void *send = host_send(link.send, buffer, 200000);

    assert_result(host_wait(host_receive(link.receive, buffer, 1234), NULL), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("200000") && host_warned_of("1234"));
    assert_result(host_wait(send, NULL), NCCL_REMOTE_ERROR);
    assert_true(host_warned_of("1234"));
    host_close_link(link);
}

static void closing_with_a_send_pending_tells_the_peer(void **state UNUSED)
{
    struct link link = host_open_link();

    assert_non_null(host_send(link.send, buffer, sizeof(buffer)));
    assert_ok(net->close_send(link.send));
    assert_result(host_wait(host_receive(link.receive, buffer, sizeof(buffer)), NULL),
                  NCCL_REMOTE_ERROR);
    assert_true(host_warned_of("ncclCommAbort"));
    assert_ok(net->close_recv(link.receive));
}

static void a_deregistered_buffer_may_be_freed_under_its_receive(void **state UNUSED)
{
    size_t bytes = sizeof(buffer);
    void *freed = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct link link = host_open_link();
    void *registration;
    void *request;
    int tag = 0;

    assert_ok(net->register_memory(link.receive, freed, bytes, NCCL_MEMORY_HOST, &registration));
    assert_ok(net->irecv(link.receive, 1, &freed, &bytes, &tag, &registration, NULL, &request));
    assert_ok(net->deregister_memory(link.receive, registration));
    assert_result(host_wait(host_send(link.send, buffer, bytes), NULL), NCCL_REMOTE_ERROR);
    host_close_link(link);
    munmap(freed, bytes);
}

static void unloading_closes_what_nccl_abandoned(void **state UNUSED)
{
    struct link link = host_open_link();
    struct handle handle;
    void *connection;
    void *listener;
    int fd;

    assert_non_null(host_send(link.send, buffer, sizeof(buffer)));
    assert_ok(net->listen(0, &handle, &listener));
    fd = open_mock(&handle);
    assert_ok(net->connect(0, NULL, &handle, &connection, NULL));
    close(fd);
    host_unload();
    assert_ok(host_load());
}

static void *spin_on_test(void *request)
{
    int done;

    while (net->test(request, &done, NULL) == NCCL_SUCCESS)
        continue;
    _exit(1);
}

static void exit_leaves_alone_what_nccls_threads_still_use(void **state UNUSED)
{
    pthread_t proxy;
    pid_t child;
    int status;

    fflush(NULL);
    child = fork();
    if (child == 0) {
        pthread_create(&proxy, NULL, spin_on_test,
                       host_receive(host_open_link().receive, buffer, 1));
        usleep(10000);
        exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void bad_settings_are_named(void **state UNUSED)
{
    char handle[NCCL_HANDLE_BYTES];
    void *connection;
    void *listener;

    assert_ok(net->listen(0, handle, &listener));
    setenv("GPUNET_ENGINES", "two", 1);
    assert_result(net->connect(0, NULL, handle, &connection, NULL), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("GPUNET_ENGINES=two"));
    unsetenv("GPUNET_ENGINES");
    setenv("GPUNET_LB", "fastest", 1);
    assert_result(net->listen(0, handle, &listener), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("GPUNET_LB=fastest"));
    host_unload();
    setenv("GPUNET_IFACE", "", 1);
    setenv("NCCL_SOCKET_IFNAME", "=l", 1);
    assert_result(host_load(), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("NCCL_SOCKET_IFNAME==l"));
}

static void the_config_file_chooses_the_interface_too(void **state UNUSED)
{
    static const char line[] = "iface = absent0\n";
    char path[] = "/tmp/gpunet-config-XXXXXX";
    int fd = mkstemp(path);

    assert_int_equal(write(fd, line, strlen(line)), strlen(line));
    close(fd);
    host_unload();
    unsetenv("GPUNET_IFACE");
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("GPUNET_CONFIG", path, 1);
    assert_result(host_load(), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("GPUNET_IFACE=absent0"));
    unsetenv("GPUNET_CONFIG");
    unlink(path);
}

static void a_key_admits_only_its_holders_and_forbids_a_fallback(void **state UNUSED)
{
    char path[] = "/tmp/gpunet-key-XXXXXX";
    int fd = mkstemp(path);
    struct handle handle;
    void *listener;
    void *connection;

    assert_int_equal(write(fd, buffer, 32), 32);
    close(fd);
    assert_ok(net->listen(0, &handle, &listener));
    setenv("GPUNET_KEY_FILE", path, 1);
    assert_result(host_connect(&handle, &connection), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("it has no key"));
    host_close_link(host_open_link());

    host_unload();
    setenv("GPUNET_IFACE", "absent0", 1);
    assert_ok(host_load());
    assert_result(net->listen(0, &handle, &listener), NCCL_INVALID_USAGE);
    assert_true(host_warned_of("may not fall back"));
    unsetenv("GPUNET_KEY_FILE");
    unlink(path);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        plugin_test(connect_returns_before_an_answer_and_names_another_wire_version),
        plugin_test(a_peer_without_the_plugin_is_named_at_the_first_call),
        plugin_test(a_killed_peer_fails_every_request),
        plugin_test(a_silent_peer_fails_every_request),
        plugin_test(a_receive_that_is_too_small_fails_both_ends),
        plugin_test(closing_with_a_send_pending_tells_the_peer),
        plugin_test(a_deregistered_buffer_may_be_freed_under_its_receive),
        plugin_test(unloading_closes_what_nccl_abandoned),
        plugin_test(exit_leaves_alone_what_nccls_threads_still_use),
        plugin_test(a_key_admits_only_its_holders_and_forbids_a_fallback),
        plugin_test(bad_settings_are_named),
        plugin_test(the_config_file_chooses_the_interface_too),
    };

    return run_test_group(tests, argc, argv);
}
