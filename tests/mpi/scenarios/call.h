/* One random call of a given collective, with the bytes that its buffers must hold afterwards. */
#pragma once
#include "elements.h"

typedef enum {
    BARRIER,
    BCAST,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    ALLTOALLW,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER,
    REDUCE_SCATTER_BLOCK,
    SCAN,
    EXSCAN,
    COLLECTIVES
} Collective;

typedef enum { BLOCKING, NON_BLOCKING, PERSISTENT, MODES } Mode;

enum { MOST_RANKS = 32 };

/* A send or receive buffer of one block, or of one for each rank. */
typedef struct {
    char *memory, *expected;
    size_t bytes;
    int blocks;
    const Layout *layouts[MOST_RANKS];
    size_t starts[MOST_RANKS];
    /* The same blocks as MPI's arguments. */
    MPI_Datatype types[MOST_RANKS];
    int counts[MOST_RANKS], displacements[MOST_RANKS];
    MPI_Count large_counts[MOST_RANKS];
    MPI_Aint large_displacements[MOST_RANKS];
} Buffer;

typedef struct {
    Collective collective;
    Mode mode;
    uint64_t seed;
    MPI_Comm comm;
    int rank, size, root;
    Element element;
    Operation operation;
    /* A block has at most `length` elements, and a multiple of `grain`. */
    int length, grain;
    bool in_place;
    /* Whether this rank uses the `_c` function, where its MPI has one. */
    bool large_counts;
    Buffer send, receive;
    MPI_Request request;
} Call;

/* Chooses the arguments. Every rank passes the same seed; a block has at most `most_bytes` of data. */
Call *plan_call(Collective collective, Mode mode, MPI_Comm comm, uint64_t seed, int most_bytes);

/* Writes the inputs, which differ for each repetition, and works out the results. */
void fill_call(Call *call, int repetition);

/* Calls MPI: runs, starts or initializes the collective, according to the mode. */
void issue_call(Call *call);

/* Compares both buffers, gaps and guard bytes included, with what they must hold. */
void check_call(const Call *call);

void free_call(Call *call);

/* All of the above for one blocking call. */
void run_call(Collective collective, MPI_Comm comm, uint64_t seed, int most_bytes);
