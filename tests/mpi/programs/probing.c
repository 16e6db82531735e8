/* Looks for MPI 4 functions under an MPI that has none, and calls those that it finds, as mpi4py does.
 * For 2 ranks. With an argument, rank 0 then gives a displacement that the host cannot take. */
#include <assert.h>
#include <mpi.h>
#include <stddef.h>

__attribute__((weak)) int MPI_Gatherv_c(const void *, MPI_Count, MPI_Datatype, void *, const MPI_Count *,
                                        const MPI_Aint *, MPI_Datatype, int, MPI_Comm);
__attribute__((weak)) int MPI_Ialltoallv_c(const void *, const MPI_Count *, const MPI_Aint *, MPI_Datatype,
                                           void *, const MPI_Count *, const MPI_Aint *, MPI_Datatype,
                                           MPI_Comm, MPI_Request *);
__attribute__((weak)) int MPI_Session_init(MPI_Info, MPI_Errhandler, void *);

/* For the arguments that MPI ignores. */
static const void *const UNREADABLE = (void *)8;
static const MPI_Count HUGE = 1LL << 40;

int main(int argc, char **argv) {
    const MPI_Count counts[] = {1, 1};
    const MPI_Aint places[] = {0, 1}, far[] = {0, HUGE};
    MPI_Comm sides;
    MPI_Request request;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int own = 7 + rank, all[] = {own, own};

    if (rank == 0)
        MPI_Gatherv_c(MPI_IN_PLACE, HUGE, MPI_INT, all, counts, argc > 1 ? far : places, MPI_INT, 0,
                      MPI_COMM_WORLD);
    else MPI_Gatherv_c(&own, 1, MPI_INT, NULL, UNREADABLE, UNREADABLE, MPI_INT, 0, MPI_COMM_WORLD);
    assert(all[0] == own && all[1] == 8);

    all[0] = all[1] = own;
    MPI_Ialltoallv_c(MPI_IN_PLACE, UNREADABLE, UNREADABLE, MPI_INT, all, counts, places, MPI_INT,
                     MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert(all[0] == 7 && all[1] == 8);

    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, !rank, 0, &sides);
    if (rank == 0) MPI_Gatherv_c(NULL, HUGE, MPI_INT, all, counts, places, MPI_INT, MPI_ROOT, sides);
    else MPI_Gatherv_c(&own, 1, MPI_INT, NULL, UNREADABLE, UNREADABLE, MPI_INT, 0, sides);
    assert(all[0] == 8 - rank);
    MPI_Comm_free(&sides);

    void *session;
    assert(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session) == MPI_ERR_UNSUPPORTED_OPERATION);
    return MPI_Finalize();
}
