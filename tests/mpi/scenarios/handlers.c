/* Errors reach the handler of the call's communicator, and no other. For 2 ranks. */
#include "harness.h"

static int raised, send[8], receive[8];

static void count(MPI_Comm *comm, int *code, ...) {
    (void)comm, (void)code;
    raised++;
}

static MPI_Comm counting_communicator(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(count, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Barrier(comm);
    raised = 0;
    return comm;
}

static void expect_our_error(int code, MPI_Comm comm) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    EXPECT(code != MPI_SUCCESS, "the mismatch went unnoticed");
    EXPECT_EQUAL(raised, 1);
    MPI_Error_string(code, text, &length);
    EXPECT(strstr(text, "tiercoll") && strstr(text, "rank"), "the error says: %s", text);
    EXPECT(MPI_Barrier(comm) != MPI_SUCCESS, "a failed communicator went on");
    MPI_Comm_free(&comm);
    expect_sum_of_ranks(WORLD);
}

SCENARIO(blocking) {
    MPI_Comm comm = counting_communicator();
    expect_our_error(MPI_Allreduce(send, receive, 5 + rank, MPI_INT, MPI_SUM, comm), comm);
}

SCENARIO(non_blocking) {
    MPI_Comm comm = counting_communicator();
    MPI_Request request;
    MPI_Iallreduce(send, receive, 5 + rank, MPI_INT, MPI_SUM, comm, &request);
    expect_our_error(MPI_Wait(&request, MPI_STATUS_IGNORE), comm);
}

SCENARIO(invalid_arguments) {
    MPI_Comm comm = counting_communicator();
    MPI_Bcast(send, -1, MPI_INT, 0, comm);
    MPI_Bcast(send, 1, MPI_INT, ranks, comm);
    MPI_Bcast(send, 1, MPI_DATATYPE_NULL, 0, comm);
    MPI_Allreduce(send, receive, 1, MPI_DOUBLE, MPI_BAND, comm);
    MPI_Allreduce(send, receive, 1, MPI_INT, MPI_OP_NULL, comm);
    EXPECT_EQUAL(raised, 5);
    expect_sum_of_ranks(comm);
    MPI_Comm_free(&comm);
}
