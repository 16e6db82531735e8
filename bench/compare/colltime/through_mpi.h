/* Makes a cell's calls through MPI's public API. */
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Open MPI 4 has the persistent collectives as an extension. */
#if defined OPEN_MPI && OMPI_MAJOR_VERSION < 5
#define INIT(name) MPIX_##name##_init
#else
#define INIT(name) MPI_##name##_init
#endif

static MPI_Datatype type, *types;
static MPI_Op op;
static int *out_bytes, *in_bytes;
/* A persistent request for each root. */
static MPI_Request *requests;

static void interface_open(void) {
    types = calloc(ranks, sizeof *types);
    requests = calloc(ranks, sizeof *requests);
    out_bytes = calloc(ranks, sizeof(int));
    in_bytes = calloc(ranks, sizeof(int));
}

static void interface_close(void) {
    free(types);
    free(requests);
    free(out_bytes);
    free(in_bytes);
}

static void add(void *from, void *to, int *count, MPI_Datatype *of) {
    const double *restrict operand = from;
    double *restrict result = to;
    if (*of == MPI_DOUBLE)
        for (long i = 0, end = *count; i < end; i++) result[i] += operand[i];
    else
        for (long i = 0, end = *count; i < end; i++) result[2 * i] += operand[2 * i];
}

/* Makes a blocking call, starts a non-blocking one, or initialises a persistent one. */
static inline void issue(const Cell *cell, int root, MPI_Request *request) {
#define ISSUE(Name, name, ...) \
    if (cell->mode == BLOCKING) MPI_##Name(__VA_ARGS__); \
    else if (cell->mode == NONBLOCKING) MPI_I##name(__VA_ARGS__, request); \
    else INIT(Name)(__VA_ARGS__, MPI_INFO_NULL, request); \
    break
    MPI_Comm all = MPI_COMM_WORLD, copy;
    void *send = cell->send, *receive = cell->receive;
    if (in_place(cell, root)) *(is_scatter(cell->kind) ? &receive : &send) = MPI_IN_PLACE;
    int count = cell->count;
    const Blocks *out = &cell->out, *in = &cell->in;
    switch (cell->kind) {
    case BARRIER: ISSUE(Barrier, barrier, all);
    case BCAST: ISSUE(Bcast, bcast, send, count, type, root, all);
    case GATHER: ISSUE(Gather, gather, send, count, type, receive, count, type, root, all);
    case GATHERV:
        ISSUE(Gatherv, gatherv, send, out->counts[root], type, receive, in->counts, in->starts, type, root,
              all);
    case SCATTER: ISSUE(Scatter, scatter, send, count, type, receive, count, type, root, all);
    case SCATTERV:
        ISSUE(Scatterv, scatterv, send, out->counts, out->starts, type, receive, in->counts[root], type, root,
              all);
    case ALLGATHER: ISSUE(Allgather, allgather, send, count, type, receive, count, type, all);
    case ALLGATHERV:
        ISSUE(Allgatherv, allgatherv, send, out->counts[me], type, receive, in->counts, in->starts, type,
              all);
    case ALLTOALL: ISSUE(Alltoall, alltoall, send, count, type, receive, count, type, all);
    case ALLTOALLV:
        ISSUE(Alltoallv, alltoallv, send, out->counts, out->starts, type, receive, in->counts, in->starts,
              type, all);
    case ALLTOALLW:
        ISSUE(Alltoallw, alltoallw, send, out->counts, out_bytes, types, receive, in->counts, in_bytes, types,
              all);
    case REDUCE: ISSUE(Reduce, reduce, send, receive, count, type, op, root, all);
    case ALLREDUCE: ISSUE(Allreduce, allreduce, send, receive, count, type, op, all);
    case REDUCE_SCATTER: ISSUE(Reduce_scatter, reduce_scatter, send, receive, out->counts, type, op, all);
    case REDUCE_SCATTER_BLOCK:
        ISSUE(Reduce_scatter_block, reduce_scatter_block, send, receive, count, type, op, all);
    case SCAN: ISSUE(Scan, scan, send, receive, count, type, op, all);
    case EXSCAN: ISSUE(Exscan, exscan, send, receive, count, type, op, all);
    case DUP:
        MPI_Comm_dup(all, &copy);
        MPI_Allreduce(send, receive, count, type, op, copy);
        MPI_Comm_free(&copy);
    }
}

static MPI_Datatype datatype(Element element) {
    MPI_Datatype strided;
    switch (element) {
    case F64: return MPI_DOUBLE;
    case PAIRS: return MPI_DOUBLE_INT;
#ifdef MPIX_C_FLOAT16
    case F16: return MPIX_C_FLOAT16;
#endif
#ifdef MPIX_BFLOAT16
    case BF16: return MPIX_BFLOAT16;
#endif
    case STRIDED:
        MPI_Type_create_resized(MPI_DOUBLE, 0, element_extents[STRIDED], &strided);
        MPI_Type_commit(&strided);
        return strided;
    default: return MPI_DATATYPE_NULL;
    }
}

/* An MPI may name a type that it was built without the means to reduce. */
static int reduces(void) {
    double operands[2][2] = {0};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int status = MPI_Reduce_local(operands[0], operands[1], 1, type, op);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    return status == MPI_SUCCESS;
}

static int has_user_op(const Cell *cell) { return cell->has[USER] || cell->element == STRIDED; }

/* Returns 0 if this MPI lacks the cell's type. */
static int interface_prepare(const Cell *cell) {
    type = datatype(cell->element);
    op = cell->element == PAIRS ? MPI_MAXLOC : MPI_SUM;
    if (has_user_op(cell)) MPI_Op_create(add, 1, &op);
    else if (type == MPI_DATATYPE_NULL || !reduces()) return 0;
    for (int rank = 0; rank < ranks; rank++) {
        types[rank] = type;
        out_bytes[rank] = cell->out.starts[rank] * element_extents[cell->element];
        in_bytes[rank] = cell->in.starts[rank] * element_extents[cell->element];
    }
    for (int root = 0; cell->mode == PERSISTENT && root < ranks; root++) issue(cell, root, &requests[root]);
    return 1;
}

static inline void interface_call(const Cell *cell, int root) {
    if (cell->has[FRESH]) MPI_Type_free(&type), type = datatype(STRIDED);
    if (cell->mode == PERSISTENT) MPI_Start(&requests[root]);
    else issue(cell, root, &requests[root]);
    if (cell->mode != BLOCKING) MPI_Wait(&requests[root], MPI_STATUS_IGNORE);
}

static inline void interface_barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void interface_finish(const Cell *cell) {
    for (int root = 0; cell->mode == PERSISTENT && root < ranks; root++) MPI_Request_free(&requests[root]);
    if (has_user_op(cell)) MPI_Op_free(&op);
    if (cell->element == STRIDED) MPI_Type_free(&type);
}
