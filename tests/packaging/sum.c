// An MPI program that knows nothing of tiercoll.
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int rank, ranks, sum;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int mine = rank + 1;
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d: the sum is %d\n", rank, ranks, sum);
    return MPI_Finalize();
}
