/* Turns a planned call into the right one of MPI's functions. */
#include "call.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define INIT(name, suffix) MPIX_##name##_init
#else
#define INIT(name, suffix) MPI_##name##_init##suffix
#endif

#define IN_MODE(suffix, name, lower_name, ...) \
    (call->mode == BLOCKING       ? MPI_##name##suffix(__VA_ARGS__) \
     : call->mode == NON_BLOCKING ? MPI_I##lower_name##suffix(__VA_ARGS__, &call->request) \
                                  : INIT(name, suffix)(__VA_ARGS__, MPI_INFO_NULL, &call->request))

/* A buffer as MPI's arguments: blocks of one length, of many lengths, and of many types too. */
#define EVEN(buffer) buffer->counts[0], buffer->types[0]
#define UNEVEN(buffer, large) buffer->large##counts, buffer->large##displacements, buffer->types[0]
#define MIXED(buffer, large) buffer->large##counts, buffer->large##displacements, buffer->types

/* The plain and the large-count functions differ only in a suffix and in the width of their arrays. */
#define DEFINE_ISSUE(function, c, large) \
    static int function(Call *call, const void *from, const Buffer *send, void *to, const Buffer *receive) { \
        MPI_Op op = handle_of(call->operation); \
        MPI_Comm comm = call->comm; \
        int root = call->root; \
        switch (call->collective) { \
        case BARRIER: return IN_MODE(, Barrier, barrier, comm); \
        case BCAST: return IN_MODE(c, Bcast, bcast, to, EVEN(receive), root, comm); \
        case GATHER: return IN_MODE(c, Gather, gather, from, EVEN(send), to, EVEN(receive), root, comm); \
        case GATHERV: \
            return IN_MODE(c, Gatherv, gatherv, from, EVEN(send), to, UNEVEN(receive, large), root, comm); \
        case SCATTER: return IN_MODE(c, Scatter, scatter, from, EVEN(send), to, EVEN(receive), root, comm); \
        case SCATTERV: \
            return IN_MODE(c, Scatterv, scatterv, from, UNEVEN(send, large), to, EVEN(receive), root, comm); \
        case ALLGATHER: return IN_MODE(c, Allgather, allgather, from, EVEN(send), to, EVEN(receive), comm); \
        case ALLGATHERV: \
            return IN_MODE(c, Allgatherv, allgatherv, from, EVEN(send), to, UNEVEN(receive, large), comm); \
        case ALLTOALL: return IN_MODE(c, Alltoall, alltoall, from, EVEN(send), to, EVEN(receive), comm); \
        case ALLTOALLV: \
            return IN_MODE(c, Alltoallv, alltoallv, from, UNEVEN(send, large), to, UNEVEN(receive, large), \
                           comm); \
        case ALLTOALLW: \
            return IN_MODE(c, Alltoallw, alltoallw, from, MIXED(send, large), to, MIXED(receive, large), \
                           comm); \
        case REDUCE: return IN_MODE(c, Reduce, reduce, from, to, EVEN(send), op, root, comm); \
        case ALLREDUCE: return IN_MODE(c, Allreduce, allreduce, from, to, EVEN(send), op, comm); \
        case REDUCE_SCATTER: \
            return IN_MODE(c, Reduce_scatter, reduce_scatter, from, to, send->large##counts, send->types[0], \
                           op, comm); \
        case REDUCE_SCATTER_BLOCK: \
            return IN_MODE(c, Reduce_scatter_block, reduce_scatter_block, from, to, EVEN(send), op, comm); \
        case SCAN: return IN_MODE(c, Scan, scan, from, to, EVEN(send), op, comm); \
        case EXSCAN: return IN_MODE(c, Exscan, exscan, from, to, EVEN(send), op, comm); \
        default: abort(); \
        } \
    }

DEFINE_ISSUE(issue_plain, , )
#if MPI_VERSION >= 4
DEFINE_ISSUE(issue_large, _c, large_)
#else
#define issue_large issue_plain
#endif

void issue_call(Call *call) {
    static Buffer ignored;
    ignored.types[0] = MPI_DATATYPE_NULL;
    const Buffer *send = &call->send, *receive = &call->receive;
    void *from = send->memory, *to = receive->memory;
    if (call->in_place && (call->collective == SCATTER || call->collective == SCATTERV)) {
        to = MPI_IN_PLACE;
        receive = &ignored;
    } else if (call->in_place) {
        from = MPI_IN_PLACE;
        if (call->collective < REDUCE) send = &ignored;
    }
    int status = (call->large_counts ? issue_large : issue_plain)(call, from, send, to, receive);
    EXPECT_EQUAL(status, MPI_SUCCESS);
}
