/* Bytes that all hosts together send for a result of 1 MiB. Needs the test bed's hosts. */
#include "harness.h"
#include <stdio.h>

enum { ROUNDS = 8 };

/* Ranks meet outside MPI on both sides, so that nothing is in flight while a counter is read. */
static long long sent_by_this_host(void) {
    long long bytes;
    meet_outside_mpi();
    FILE *counter = fopen("/sys/class/net/eth0/statistics/tx_bytes", "r");
    EXPECT(counter && fscanf(counter, "%lld", &bytes) == 1, "this host has no eth0");
    fclose(counter);
    meet_outside_mpi();
    return bytes;
}

static void allreduce(void *buffer) {
    MPI_Allreduce(MPI_IN_PLACE, buffer, MIB / 4, MPI_UNSIGNED, MPI_SUM, WORLD);
}

static void bcast(void *buffer) { MPI_Bcast(buffer, MIB, MPI_BYTE, 1, WORLD); }

static void allgather(void *buffer) {
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, MIB / ranks, MPI_BYTE, WORLD);
}

static void measure(const char *name, void (*collective)(void *), MPI_Comm host) {
    void *buffer = allocate(MIB);
    collective(buffer);
    MPI_Barrier(WORLD);
    long long bytes = -sent_by_this_host();
    for (int round = 0; round < ROUNDS; round++) collective(buffer);
    bytes += sent_by_this_host();
    if (rank_in(host) != 0) bytes = 0;
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG_LONG, MPI_SUM, WORLD);
    measured(name, bytes / ROUNDS);
    free(buffer);
}

SCENARIO(bytes_sent) {
    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    measure("allreduce", allreduce, host);
    measure("bcast", bcast, host);
    measure("allgather", allgather, host);
    MPI_Comm_free(&host);
}
