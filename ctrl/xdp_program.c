#include "ctrl/xdp_program.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xdp/libxdp.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "bpf/steer.h"
#include "ctrl/xdp_token.h"
#include "io/xdp_socket.h"

#define LOCK_TIMEOUT_NS (10 * SECOND)
#define PROGRAM_MAPS_MAX 8

/* BPF_F_XDP_HAS_FRAGS, from Linux 5.18. */
#define TAKES_FRAGMENTS (1U << 5)

/* The build generates these from bpf/steer.bpf.c. */
extern const unsigned char steer_object[];
extern const size_t steer_object_bytes;

/* The right to change an interface's programs, and to call libbpf and libxdp without noise. */
struct session {
    int lock;
    libbpf_print_fn_t libbpf_print;
    libxdp_print_fn_t libxdp_print;
};

/* Both libraries keep global state, among it the print functions, which may be the application's.
 */
static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;

PRINTF_LIKE(1, 0) static int log_library(const char *format, va_list arguments)
{
    char text[ERROR_TEXT_MAX];
    int saved_errno = errno;

    vsnprintf(text, sizeof(text), format, arguments);
    log_write(LOG_DEBUG, "%.*s", (int)strcspn(text, "\n"), text);
    errno = saved_errno;
    return 0;
}

PRINTF_LIKE(2, 0)
static int log_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_DEBUG ? 0 : log_library(format, arguments);
}

PRINTF_LIKE(2, 0)
static int log_libxdp(enum libxdp_print_level level, const char *format, va_list arguments)
{
    return level == LIBXDP_DEBUG ? 0 : log_library(format, arguments);
}

static int begin_session(const struct xdp_device *device, struct session *session)
{
    int lock = xdp_token_await(XDP_TOKEN_LOCK, device->index, 0, clock_now_ns() + LOCK_TIMEOUT_NS);

    if (lock < 0)
        return error_set(lock,
                         "cannot lock the XDP programs of %s (%s): resume or end the process "
                         "that 'ss -xap | grep gpunet/xdp/%d/lock' shows",
                         device->name, strerror(-lock), device->index);
    pthread_mutex_lock(&library_mutex);
    session->lock = lock;
    session->libbpf_print = libbpf_set_print(log_libbpf);
    session->libxdp_print = libxdp_set_print(log_libxdp);
    return 0;
}

static void end_session(const struct session *session)
{
    libxdp_set_print(session->libxdp_print);
    libbpf_set_print(session->libbpf_print);
    pthread_mutex_unlock(&library_mutex);
    close(session->lock);
}

/* Work that calls libxdp. It can hand back no descriptor. */
struct errand {
    int (*run)(struct errand *errand);
    const struct xdp_device *device;
    enum xdp_attach_mode mode;
    uint32_t program_id;
    int result;
    char error_text[ERROR_TEXT_MAX];
};

static void *run_errand(void *context)
{
    struct errand *errand = context;
    bool is_apart = unshare(CLONE_FILES) == 0;

    errand->result = errand->run(errand);
    snprintf(errand->error_text, sizeof(errand->error_text), "%s", error_text());
    /* Our copies of the process's descriptors would otherwise outlast pthread_join(). */
    if (is_apart)
        syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
    return NULL;
}

/*
 * libxdp 1.3 leaks a descriptor whenever it looks at an interface. So it runs on a thread that has
 * a descriptor table of its own.
 */
static int run_apart(struct errand *errand)
{
    pthread_t thread;
    int error = thread_start(&thread, run_errand, errand);

    if (error)
        return error;
    pthread_join(thread, NULL);
    return errand->result < 0 ? error_set(errand->result, "%s", errand->error_text)
                              : errand->result;
}

static bool has_users(const struct xdp_device *device)
{
    for (uint32_t queue = 0; queue <= XDP_PROGRAM_BROKER; queue++) {
        if (xdp_token_is_held(XDP_TOKEN_USER, device->index, queue))
            return true;
    }
    return false;
}

/* What is attached to an interface. */
struct survey {
    struct xdp_multiprog *all;   /* null if there is nothing */
    struct xdp_program *ours;    /* of any version; belongs to `all` */
    struct xdp_program *blocker; /* somebody else's, which no other program can join */
    enum xdp_attach_mode mode;
};

static bool is_ours(const struct xdp_program *program)
{
    const char *name = xdp_program__name(program);

    return name && strncmp(name, STEER_PROGRAM_PREFIX, strlen(STEER_PROGRAM_PREFIX)) == 0;
}

static int lacks_privilege(const struct xdp_device *device)
{
    return error_set(-EPERM,
                     "no permission to load an XDP program on %s: run as root (CAP_SYS_ADMIN and "
                     "CAP_NET_ADMIN), or have root run 'gpunetctl attach %s --group GROUP'",
                     device->name, device->name);
}

static void find_ours(struct survey *survey)
{
    struct xdp_program *program = xdp_multiprog__main_prog(survey->all);

    if (!program)
        return; /* only an offloaded one */
    survey->mode = xdp_multiprog__attach_mode(survey->all);
    if (xdp_multiprog__is_legacy(survey->all)) {
        *(is_ours(program) ? &survey->ours : &survey->blocker) = program;
        return;
    }
    for (program = NULL; (program = xdp_multiprog__next_prog(program, survey->all));) {
        if (is_ours(program))
            survey->ours = program;
    }
}

static int take_survey(const struct xdp_device *device, struct survey *survey)
{
    struct xdp_multiprog *all = xdp_multiprog__get_from_ifindex(device->index);
    int error = (int)libxdp_get_error(all);

    *survey = (struct survey){.mode = XDP_MODE_UNSPEC};
    if (error == -EPERM)
        return lacks_privilege(device);
    if (error == -ENOENT)
        return 0;
    if (error)
        return error_set(error, "cannot list the XDP programs of %s (%s): see 'xdp-loader status'",
                         device->name, strerror(-error));
    survey->all = all;
    find_ours(survey);
    return 0;
}

static void drop_survey(const struct survey *survey)
{
    if (survey->all)
        xdp_multiprog__close(survey->all);
}

static int remove_ours(const struct xdp_device *device, const struct survey *survey)
{
    int error = xdp_program__detach(survey->ours, device->index, survey->mode, 0);

    if (error)
        return error_set(error,
                         "cannot remove gpunet's program from %s (%s): remove it "
                         "with 'xdp-loader unload'",
                         device->name, strerror(-error));
    return 0;
}

static bool fits(const struct survey *survey, enum xdp_attach_mode mode)
{
    return survey->mode == mode && strcmp(xdp_program__name(survey->ours), STEER_PROGRAM_NAME) == 0;
}

static int clear_leftover(const struct xdp_device *device, enum xdp_attach_mode mode)
{
    struct survey survey;
    int error = take_survey(device, &survey);

    if (!error && survey.ours && !fits(&survey, mode) && !has_users(device))
        error = remove_ours(device, &survey);
    drop_survey(&survey);
    return error;
}

static int check_company(const struct xdp_device *device, const struct survey *survey,
                         enum xdp_attach_mode mode)
{
    if (survey->blocker)
        return error_set(
            -EEXIST,
            "%s has an XDP program, %s, that cannot be joined: load it with xdp-loader (which "
            "needs a kernel that runs libxdp's dispatcher, and a bpffs that this process sees "
            "too), or remove it with 'xdp-loader unload --all %s'",
            device->name, xdp_program__name(survey->blocker), device->name);
    if (survey->mode != XDP_MODE_UNSPEC && survey->mode != mode)
        return error_set(XDP_WRONG_MODE,
                         "%s already runs XDP programs in %s mode: stop their users, or unset "
                         "GPUNET_XDP_MODE",
                         device->name, survey->mode == XDP_MODE_SKB ? "generic" : "native");
    if (survey->ours && !fits(survey, mode))
        return error_set(-EEXIST, "another version of gpunet (%s) is using %s: stop it",
                         xdp_program__name(survey->ours), device->name);
    return 0;
}

static int attach_through_libxdp(struct bpf_object *object, int index, enum xdp_attach_mode mode)
{
    struct xdp_program *program = xdp_program__from_bpf_obj(object, "xdp");
    int error = (int)libxdp_get_error(program);

    if (error)
        return error;
    error = xdp_program__attach(program, index, mode, 0);
    xdp_program__close(program);
    return error;
}

static int attach_alone(struct bpf_object *object, int index, enum xdp_attach_mode mode)
{
    uint32_t flags = mode == XDP_MODE_SKB ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
    int error = bpf_object__load(object);

    if (error)
        return error;
    return bpf_xdp_attach(index, bpf_program__fd(bpf_object__next_program(object, NULL)),
                          flags | XDP_FLAGS_UPDATE_IF_NOEXIST, NULL);
}

struct loading {
    int index;
    enum xdp_attach_mode mode;
    bool fragments; /* frames of several buffers */
};

static int load_with(int (*attach)(struct bpf_object *, int, enum xdp_attach_mode),
                     const struct loading *loading)
{
    struct bpf_object *object = bpf_object__open_mem(steer_object, steer_object_bytes, NULL);
    int error = (int)libbpf_get_error(object);

    if (error)
        return error;
    if (loading->fragments)
        error = bpf_program__set_flags(bpf_object__next_program(object, NULL), TAKES_FRAGMENTS);
    if (!error)
        error = attach(object, loading->index, loading->mode);
    bpf_object__close(object);
    return error;
}

static int load(int index, enum xdp_attach_mode mode, bool fragments)
{
    struct loading loading = {.index = index, .mode = mode, .fragments = fragments};
    int error = load_with(attach_through_libxdp, &loading);

    /* Some builds of libxdp read their dispatcher from a file, which a container may lack. */
    return error == -ENOENT ? load_with(attach_alone, &loading) : error;
}

static int explain_refusal(const struct xdp_device *device, enum xdp_attach_mode mode, int error)
{
    if (error == -EPERM)
        return lacks_privilege(device);
    if (mode == XDP_MODE_SKB)
        return error_set(error,
                         "cannot attach an XDP program to %s (%s): GPUNET_LOG=debug tells more",
                         device->name, strerror(-error));
    /* Drivers do not agree on a code for an MTU that is too large. */
    if (device->mtu > ETH_DATA_LEN && error != -EOPNOTSUPP)
        return error_set(XDP_WRONG_MODE,
                         "the driver of %s refuses native XDP at MTU %u (%s): lower the MTU (most "
                         "drivers take 3000, many 3498) or use GPUNET_XDP_MODE=generic",
                         device->name, device->mtu, strerror(-error));
    return error_set(XDP_WRONG_MODE,
                     "the driver of %s refuses native XDP (%s): use GPUNET_XDP_MODE=generic",
                     device->name, strerror(-error));
}

static int attach(const struct xdp_device *device, enum xdp_attach_mode mode)
{
    int error = load(device->index, mode, false);

    /*
     * Fragments only if need be, since a dispatcher's programs must all take them or none.
     * Linux 5.18 to 6.5 would run such a program, and drop the fragmented frames that it redirects.
     */
    if (error && mode == XDP_MODE_NATIVE && device->mtu > ETH_DATA_LEN &&
        xdp_socket_can_span_frames() && load(device->index, mode, true) == 0)
        return 0;
    return error ? explain_refusal(device, mode, error) : 0;
}

static int open_map(int program_fd, const char *name)
{
    uint32_t ids[PROGRAM_MAPS_MAX] = {0};
    struct bpf_prog_info program = {.nr_map_ids = PROGRAM_MAPS_MAX, .map_ids = (uintptr_t)ids};
    uint32_t length = sizeof(program);

    if (bpf_obj_get_info_by_fd(program_fd, &program, &length))
        return -errno;
    for (uint32_t i = 0; i < min_u64(program.nr_map_ids, PROGRAM_MAPS_MAX); i++) {
        struct bpf_map_info map = {0};
        int fd = bpf_map_get_fd_by_id(ids[i]);

        if (fd < 0)
            return -errno;
        length = sizeof(map);
        if (bpf_obj_get_info_by_fd(fd, &map, &length) == 0 && strcmp(map.name, name) == 0)
            return fd;
        close(fd);
    }
    return -ENOENT;
}

static void drop_share(struct xdp_program_share *share)
{
    int *fds[] = {&share->rules_map, &share->sockets_map, &share->user_token};

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
        if (*fds[i] >= 0)
            close(*fds[i]);
        *fds[i] = -1;
    }
}

static int take_share(const struct xdp_device *device, uint32_t program_id, uint32_t queue,
                      struct xdp_program_share *share)
{
    int program = bpf_prog_get_fd_by_id(program_id);
    int error;

    share->rules_map = open_map(program, STEER_RULES_MAP);
    share->sockets_map = open_map(program, STEER_SOCKETS_MAP);
    if (program >= 0)
        close(program);
    /* A dying predecessor gives up its two tokens one after the other. */
    share->user_token =
        xdp_token_await(XDP_TOKEN_USER, device->index, queue, clock_now_ns() + SECOND);
    error = share->rules_map < 0 ? share->rules_map : share->sockets_map;
    if (error >= 0)
        error = share->user_token;
    if (error >= 0)
        return 0;
    drop_share(share);
    return error_set(error, "cannot share the XDP program of %s (%s): see 'xdp-loader status'",
                     device->name, strerror(-error));
}

/* -ESRCH, with no text, if there is no program of ours but room for one. */
static int find_attached(struct errand *errand)
{
    struct survey survey;
    int error = take_survey(errand->device, &survey);

    if (!error)
        error = check_company(errand->device, &survey, errand->mode);
    if (!error && !survey.ours)
        error = -ESRCH;
    if (!error)
        errand->program_id = xdp_program__id(survey.ours);
    drop_survey(&survey);
    return error;
}

static int find_or_attach(struct errand *errand)
{
    int error = clear_leftover(errand->device, errand->mode);

    if (!error)
        error = find_attached(errand);
    if (error != -ESRCH)
        return error;
    error = attach(errand->device, errand->mode);
    if (!error)
        error = find_attached(errand);
    if (error == -ESRCH)
        return error_set(error, "our XDP program was removed from %s at once: try again",
                         errand->device->name);
    return error;
}

int xdp_program_join(const struct xdp_device *device, uint32_t queue, bool generic,
                     struct xdp_program_share *share)
{
    struct errand errand = {
        .run = find_or_attach,
        .device = device,
        .mode = generic ? XDP_MODE_SKB : XDP_MODE_NATIVE,
    };
    struct session session;
    uint32_t id;
    int error;

    /* Attaching takes less privilege than finding the program again, or removing it. */
    if (bpf_prog_get_next_id(0, &id) && errno == EPERM)
        return lacks_privilege(device);
    error = begin_session(device, &session);
    if (error)
        return error;
    error = run_apart(&errand);
    if (!error)
        error = take_share(device, errand.program_id, queue, share);
    end_session(&session);
    return error;
}

/* Returns 1 if there was one. */
static int remove_if_attached(struct errand *errand)
{
    const struct xdp_device *device = errand->device;
    struct survey survey;
    int error = take_survey(device, &survey);

    if (!error && survey.ours)
        error = remove_ours(device, &survey);
    drop_survey(&survey);
    return error ? error : survey.ours != NULL;
}

void xdp_program_leave(const struct xdp_device *device, struct xdp_program_share *share)
{
    struct errand errand = {.run = remove_if_attached, .device = device};
    struct session session;
    int error;

    drop_share(share);
    error = begin_session(device, &session);
    if (!error) {
        error = has_users(device) ? 0 : run_apart(&errand);
        end_session(&session);
    }
    if (error < 0)
        log_write(LOG_WARN, "%s", error_text());
}

int xdp_program_remove(const struct xdp_device *device)
{
    struct errand errand = {.run = remove_if_attached, .device = device};
    struct session session;
    uint32_t id;
    int result;

    if (bpf_prog_get_next_id(0, &id) && errno == EPERM)
        return error_set(-EPERM, "no permission to change the XDP programs of %s: run as root",
                         device->name);
    result = begin_session(device, &session);
    if (result)
        return result;
    result = run_apart(&errand);
    end_session(&session);
    return result;
}
