#include "mpi/setup.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "mpi/progress.h"
#include "mpi/settings.h"

#define NOBODY INT_MAX

/* From rank 0. Its layout stays the same in every version, so that versions can be compared. */
struct offer {
    char version[32];
    char codec[SETTINGS_WORD_MAX];
    char id[GPUNET_GROUP_ID_MAX];
};

/* Combined with MPI_MIN. */
enum ballot {
    BALLOT_OBJECTOR,
    BALLOT_IS_OPTIONAL,
    BALLOT_IS_OFF,
    BALLOT_FIELDS,
};

struct attempt {
    MPI_Comm comm;
    int rank;
    int size;
    struct offer offer;
    struct gpunet_group *group;
    int status; /* this rank's own, with its text in `problem` */
    char problem[ERROR_TEXT_MAX];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* An id that is never joined keeps the endpoint open while communicators come and go. */
static char anchor[GPUNET_GROUP_ID_MAX];

/* A network that swallowed one join would make every later communicator wait as long. */
static char timeout_text[ERROR_TEXT_MAX];

static int gpunet_checked(int status)
{
    return status < 0 ? error_set(status, "%s", gpunet_last_error()) : 0;
}

static void record(struct attempt *attempt, int status)
{
    if (status == 0 || attempt->status < 0)
        return;
    attempt->status = status;
    snprintf(attempt->problem, sizeof(attempt->problem), "on rank %d: %s", attempt->rank,
             error_text());
}

static int open_endpoint(void)
{
    int status = 0;

    pthread_mutex_lock(&lock);
    if (timeout_text[0])
        status = error_set(-ETIMEDOUT, "an earlier communicator failed %s", timeout_text);
    else if (!anchor[0])
        status = gpunet_checked(gpunet_group_id_create(NULL, anchor));
    pthread_mutex_unlock(&lock);
    return status;
}

static int prepare(struct attempt *attempt)
{
    struct offer *offer = &attempt->offer;
    int status;

    snprintf(offer->version, sizeof(offer->version), "%s", gpunet_version());
    snprintf(offer->codec, sizeof(offer->codec), "%s", settings.codec);
    if (settings.mode == MODE_OFF)
        return error_set(-ECANCELED, "GPUNET_MPI is off");
    if (settings.problem[0])
        return error_set(-EINVAL, "%s", settings.problem);
    if (attempt->size == 1)
        return 0;
    status = open_endpoint();
    if (status == 0 && attempt->rank == 0)
        status = gpunet_checked(gpunet_group_id_create(NULL, offer->id));
    return status;
}

static int check_offer(const struct offer *offer)
{
    if (strcmp(offer->version, gpunet_version()) != 0)
        return error_set(-EPROTONOSUPPORT, "gpunet is version %s, but %s on rank 0",
                         gpunet_version(), offer->version);
    if (strcmp(offer->codec, settings.codec) != 0)
        return error_set(-EINVAL, "GPUNET_CODEC is %s, but %s on rank 0; give all ranks the same",
                         settings.codec, offer->codec);
    return 0;
}

/* A rank that timed out has often only waited for the one that knows the cause. */
static int objection_of(const struct attempt *attempt)
{
    if (attempt->status == 0)
        return NOBODY;
    return attempt->rank + (attempt->status == -ETIMEDOUT ? attempt->size : 0);
}

static int vote(const struct attempt *attempt, struct setup *setup, bool *is_carried)
{
    int ballot[BALLOT_FIELDS] = {
        [BALLOT_OBJECTOR] = objection_of(attempt),
        [BALLOT_IS_OPTIONAL] = settings.mode != MODE_REQUIRE,
        [BALLOT_IS_OFF] = settings.mode == MODE_OFF,
    };
    int code = pmpi.Allreduce(MPI_IN_PLACE, ballot, BALLOT_FIELDS, MPI_INT, MPI_MIN, attempt->comm);

    *is_carried = code == MPI_SUCCESS && ballot[BALLOT_OBJECTOR] == NOBODY;
    setup->is_required = !ballot[BALLOT_IS_OPTIONAL];
    if (code != MPI_SUCCESS || *is_carried || ballot[BALLOT_IS_OFF])
        return code;
    memcpy(setup->reason, attempt->problem, sizeof(setup->reason));
    return pmpi.Bcast(setup->reason, sizeof(setup->reason), MPI_CHAR,
                      ballot[BALLOT_OBJECTOR] % attempt->size, attempt->comm);
}

static void *join(void *context)
{
    struct attempt *attempt = context;
    struct gpunet_group_options options = {.size = sizeof(options),
                                           .join_timeout_ms = settings.timeout_s * 1000};

    record(attempt, gpunet_checked(gpunet_group_join_id(attempt->offer.id, attempt->rank,
                                                        attempt->size, &options, &attempt->group)));
    if (attempt->status != -ETIMEDOUT)
        return NULL;
    pthread_mutex_lock(&lock);
    memcpy(timeout_text, attempt->problem, sizeof(timeout_text));
    pthread_mutex_unlock(&lock);
    return NULL;
}

static int negotiate(struct attempt *attempt, struct setup *setup, bool *is_carried)
{
    int code;

    record(attempt, prepare(attempt));
    code = pmpi.Bcast(&attempt->offer, sizeof(attempt->offer), MPI_BYTE, 0, attempt->comm);
    if (code != MPI_SUCCESS)
        return code;
    record(attempt, check_offer(&attempt->offer));
    code = vote(attempt, setup, is_carried);
    if (!*is_carried)
        return code;
    /* The others may still wait for votes that this rank's MPI library has only queued. */
    record(attempt, progress_during(join, attempt));
    return vote(attempt, setup, is_carried);
}

int setup_run(MPI_Comm comm, struct setup *setup)
{
    struct attempt attempt = {.comm = comm};
    bool is_carried = false;
    int code;

    *setup = (struct setup){0};
    pmpi.Comm_rank(comm, &attempt.rank);
    pmpi.Comm_size(comm, &attempt.size);
    code = negotiate(&attempt, setup, &is_carried);
    if (is_carried) {
        setup->group = attempt.group;
        return code;
    }
    if (attempt.rank == 0)
        gpunet_group_id_discard(attempt.offer.id);
    gpunet_group_abort(attempt.group, setup->reason);
    gpunet_group_close(attempt.group);
    return code;
}

void setup_finish(void)
{
    pthread_mutex_lock(&lock);
    gpunet_group_id_discard(anchor);
    anchor[0] = '\0';
    pthread_mutex_unlock(&lock);
}
