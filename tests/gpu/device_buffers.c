/* MPI calls on the test double's device memory, which faults if the processor touches it. */
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 6000, ROWS = 50 };

static int (*allocate)(void *, size_t), (*copy)(void *, const void *, size_t);
static int rank, ranks, host[COUNT];

/* A device buffer whose element i is scale * i + shift. */
static int *ramp(int scale, int shift) {
    int *device;
    for (int i = 0; i < COUNT; i++) host[i] = scale * i + shift;
    assert(!allocate(&device, sizeof host) && !copy(device, host, sizeof host));
    return device;
}

#define EXPECT(device, value)                                                                                \
    for (int i = copy(host, device, sizeof host); i < COUNT; i++) assert(host[i] == (value))

/* It does not commute. */
static void append_digit(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)right)[i] += ((int *)left)[i] * (((int *)right)[i] < 10 ? 10 : 100);
}

static void reductions(void) {
    int *input = ramp(1, rank), *output = ramp(0, -1), shifts = ranks * (ranks - 1) / 2;
    MPI_Allreduce(input, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(output, ranks * i + shifts);

    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, input, COUNT, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(input, i + ranks - 1);

    MPI_Allreduce(input, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    EXPECT(output, i + ranks - 1);

    MPI_Op op;
    MPI_Op_create(append_digit, 0, &op);
    MPI_Allreduce(ramp(0, rank + 1), output, COUNT, MPI_INT, op, MPI_COMM_WORLD);
    EXPECT(output, 123);
    MPI_Op_free(&op);
}

static void columns(void) {
    int width = COUNT / ROWS, *matrix = ramp(1, 100000 * rank);
    MPI_Datatype vector, column;
    MPI_Type_vector(ROWS, 1, width, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, sizeof(int), &column);
    MPI_Type_commit(&column);
    MPI_Allgather(MPI_IN_PLACE, 0, column, matrix, 1, column, MPI_COMM_WORLD);
    EXPECT(matrix, i + 100000 * (i % width < ranks ? i % width : rank));

    /* Two calls at once fill each other's gaps. */
    MPI_Request requests[2];
    matrix = ramp(1, 100000 * rank);
    for (int root = 0; root < 2; root++)
        MPI_Ibcast(matrix + 5 + root, 1, column, root, MPI_COMM_WORLD, &requests[root]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    EXPECT(matrix, i + 100000 * (i % width == 5 || i % width == 6 ? i % width - 5 : rank));
    MPI_Type_free(&column);
    MPI_Type_free(&vector);
}

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert(driver);
    allocate = dlsym(driver, "cuMemAlloc_v2");
    copy = dlsym(driver, "cuMemcpy");
    ((int (*)(int))dlsym(driver, "cuInit"))(0);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    assert(ranks == 3);
    ((int (*)(size_t))dlsym(driver, "cuCtxPushCurrent_v2"))(rank + 1);

    reductions();
    columns();
    int each = COUNT / ranks, *blocks = ramp(1, 100000 * rank);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, blocks, each, MPI_INT, MPI_COMM_WORLD);
    EXPECT(blocks, rank * each + i % each + 100000 * (i / each));

    /* Many programs reset the device first, after which no handle of it may be used. */
    ((int (*)(int))dlsym(driver, "cuDevicePrimaryCtxReset_v2"))(rank);
    return MPI_Finalize();
}
