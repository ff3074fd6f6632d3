/* What torchrun, mpirun or srun has told a process about its job, and which host it is on. */
#ifndef CTRL_LAUNCHER_H
#define CTRL_LAUNCHER_H

#include <stdint.h>

#define LAUNCHER_ADDRESS_MAX 288
#define LAUNCHER_JOB_MAX 128

/* Where launchers put a rank's number among those of its host. The first that is set holds. */
#define LAUNCHER_LOCAL_RANK_VARIABLES \
    "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"

struct launch {
    int rank;
    int size;
    char root[LAUNCHER_ADDRESS_MAX]; /* rank 0's "HOST:PORT", or ":PORT" for itself */
    char job[LAUNCHER_JOB_MAX];      /* set if the port was derived from it, and may be another's */
};

/* A process with no launcher is rank 0 of 1. The error text names the variable to set. */
int launcher_read(struct launch *launch);

/* "HOST:PORT", with brackets around an IPv6 address. Sets the error text. */
int launcher_format_address(const char *host, unsigned port, char address[LAUNCHER_ADDRESS_MAX]);

/* Equal in processes of one boot and one network namespace, unless GPUNET_HOSTID says otherwise. */
uint64_t launcher_host_id(void);

/* Adds `text` to a hash that is the same on every host. */
uint64_t launcher_hash(uint64_t hash, const char *text);

#endif
