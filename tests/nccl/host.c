#include "host.h"

#include <dirent.h>
#include <dlfcn.h>
#include <gpunet/gpunet.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

const struct nccl_net *net;
bool host_strips_lines;
_Atomic size_t host_operations_unmarked;

static void *library;
static __typeof__(gpunet_submit) *real_submit;
static char warning[1024];
static size_t threads_before;
static size_t descriptors_before;

/* The program's definition comes before libgpunet's, so the plugin's operations pass through. */
int gpunet_submit(struct gpunet_queue *queue, const struct gpunet_op *ops, size_t count)
{
    struct gpunet_op op = ops[0];

    assert_int_equal(count, 1);
    if (!(op.flags & GPUNET_OP_HOST))
        host_operations_unmarked++;
    if (host_strips_lines)
        op.flags &= ~(uint32_t)GPUNET_OP_LINES;
    return real_submit(queue, &op, 1);
}

static void keep_warning(enum nccl_log_level level, unsigned long subsystems UNUSED,
                         const char *file UNUSED, int line UNUSED, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (level == NCCL_LOG_WARN)
        vsnprintf(warning, sizeof(warning), format, arguments);
    va_end(arguments);
}

bool host_warned_of(const char *words)
{
    if (!strstr(warning, words))
        print_error("the last warning was: %s\n", warning);
    return strstr(warning, words);
}

void host_check(enum nccl_result result, enum nccl_result expected, const char *call,
                const char *file, int line)
{
    if (result == expected)
        return;
    print_error("%s gave %d, not %d. The last warning was: %s\n", call, result, expected, warning);
    _fail(file, line);
}

/* libxdp 1.3 keeps three descriptors of programs for good each time that it attaches one. */
static bool is_bpf_program(DIR *directory, const char *name)
{
    char target[32] = "";

    return readlinkat(dirfd(directory), name, target, sizeof(target) - 1) > 0 &&
           strcmp(target, "anon_inode:bpf-prog") == 0;
}

static size_t count_entries(const char *path)
{
    DIR *directory = opendir(path);
    size_t count = 0;

    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        count += !is_bpf_program(directory, entry->d_name);
    if (directory)
        closedir(directory);
    return count;
}

size_t host_count_threads(void)
{
    return count_entries("/proc/self/task");
}

size_t host_count_descriptors(void)
{
    return count_entries("/proc/self/fd");
}

#ifdef __SANITIZE_THREAD__
static void *do_nothing(void *unused)
{
    return unused;
}

/* ThreadSanitizer starts a thread of its own along with the program's first. */
static int count_lasting_threads(void)
{
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, do_nothing, NULL), 0);
    pthread_join(thread, NULL);
    usleep(1000);
    return host_count_threads();
}
#else
#define count_lasting_threads host_count_threads
#endif

enum nccl_result host_load(void)
{
    threads_before = count_lasting_threads();
    descriptors_before = host_count_descriptors();
    warning[0] = '\0';
    library = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail_msg("%s", dlerror());
    real_submit = dlsym(library, "gpunet_submit");
    net = dlsym(library, "ncclNetPlugin_v10");
    assert_non_null(net);
    return net->init(keep_warning, NULL);
}

void host_unload(void)
{
    assert_int_equal(dlclose(library), 0);
    assert_null(dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_NOLOAD));
    assert_null(dlopen("libgpunet.so.1", RTLD_NOW | RTLD_NOLOAD));
    assert_int_equal(host_count_descriptors(), descriptors_before);
    /* The kernel lists a thread for a moment after it was joined. */
    await(host_count_threads() <= threads_before);
}

int host_set_up(void **state UNUSED)
{
    setenv("GPUNET_IFACE", "lo", 1);
    setenv("GPUNET_BACKEND", "udp", 1);
    unsetenv("GPUNET_LB");
    unsetenv("GPUNET_ENGINES");
    unsetenv("GPUNET_TIMEOUT");
    unsetenv("NCCL_SOCKET_FAMILY");
    unsetenv("NCCL_SOCKET_IFNAME");
    assert_ok(host_load());
    return 0;
}

int host_tear_down(void **state UNUSED)
{
    host_unload();
    return 0;
}

enum nccl_result host_connect(void *handle, void **connection)
{
    enum nccl_result result;
    void *offload = NULL;

    await((result = net->connect(0, NULL, handle, connection, &offload)) || *connection);
    assert_null(offload);
    return result;
}

void *host_accept(void *listener)
{
    void *connection = NULL;
    void *offload = NULL;

    await(net->accept(listener, &connection, &offload) || connection);
    assert_non_null(connection);
    assert_null(offload);
    assert_ok(net->close_listen(listener));
    return connection;
}

struct link host_open_link(void)
{
    char handle[NCCL_HANDLE_BYTES];
    struct link link;
    void *listener;

    assert_ok(net->listen(0, handle, &listener));
    assert_ok(host_connect(handle, &link.send));
    link.receive = host_accept(listener);
    return link;
}

void host_close_link(struct link link)
{
    assert_ok(net->close_send(link.send));
    assert_ok(net->close_recv(link.receive));
}

void *host_send(void *connection, void *buffer, size_t bytes)
{
    void *request = &request;

    assert_ok(net->isend(connection, buffer, bytes, 0, NULL, NULL, &request));
    assert_ptr_not_equal(request, &request);
    return request;
}

void *host_receive(void *connection, void *buffer, size_t capacity)
{
    void *request = NCCL_COMPLETION_IS_OPTIONAL;
    void *registration = NULL;
    int tag = 0;

    assert_ok(net->irecv(connection, 1, &buffer, &capacity, &tag, &registration, NULL, &request));
    assert_ptr_not_equal(request, NCCL_COMPLETION_IS_OPTIONAL);
    return request;
}

enum nccl_result host_wait(void *request, int *size)
{
    enum nccl_result result;
    int done;

    assert_non_null(request);
    await((result = net->test(request, &done, size)) || done);
    return result;
}
