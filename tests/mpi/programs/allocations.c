/* Counts the allocations that small calls make once they are warm. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static _Thread_local volatile int allocations;

void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *memory, size_t bytes) { return allocations++, __libc_realloc(memory, bytes); }

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

int main(int argc, char **argv) {
    static double own[64], result[64];
    MPI_Datatype strided;
    MPI_Op user;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Op_create(add, 1, &user);
    MPI_Type_vector(4, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    for (int round = -100; round < 1000; round++) {
        if (round == 0) allocations = 0;
        MPI_Request request;
        MPI_Allreduce(own, result, 4, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allreduce(own, result, 4, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
        MPI_Allreduce(own, result, 4, MPI_INT, user, MPI_COMM_WORLD);
        MPI_Bcast(own, 1, strided, 0, MPI_COMM_WORLD);
        MPI_Iallreduce(own, result, 4, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("measured allocations %d\n", allocations);
    return MPI_Finalize();
}
