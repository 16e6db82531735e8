/* Uses a session and never calls MPI_Init. Makes 10 scans. */
#include <mpi.h>

int main(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int rank, wrong = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "tests", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    for (int round = 0; round < 10; round++) {
        int sum = -1;
        MPI_Scan(&round, &sum, 1, MPI_INT, MPI_SUM, comm);
        wrong |= sum != round * (rank + 1);
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    return wrong;
}
