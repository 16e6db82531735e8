/* Three allreduces. Before the one that the first argument numbers, the last rank is held back until the shell
 * command in the second argument has ended. With a third argument, the ranks first work in two halves. */
#include <mpi.h>
#include <stdlib.h>

static void sum(MPI_Comm communicator) {
    int one = 1, total = 0, size;
    MPI_Comm_size(communicator, &size);
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, communicator);
    if (total != size) MPI_Abort(MPI_COMM_WORLD, 3);
}

int main(int count, char **arguments) {
    int rank, size;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > 3) {
        MPI_Comm half;
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
        sum(half);
        MPI_Comm_free(&half);
    }
    for (int call = 0; call < 3; call++) {
        if (rank == size - 1 && call == atoi(arguments[1]) && system(arguments[2]) != 0) MPI_Abort(MPI_COMM_WORLD, 4);
        sum(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
