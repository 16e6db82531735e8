/* Reductions of structures with padding, which is not theirs to write, and need not exist after the last. */
#include "harness.h"
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct __attribute__((packed)) {
    double value;
    int index, other;
} Wide;

typedef struct {
    short value, other;
    int index;
} Narrow;

SCENARIO(fields_in_the_padding_of_pairs) {
    enum { COUNT = 3 };
    MPI_Barrier(WORLD);
    for (int blocking = 0; blocking < 2; blocking++) {
        Wide wide[COUNT];
        Narrow own[COUNT], narrow[COUNT];
        for (int i = 0; i < COUNT; i++) {
            wide[i] = (Wide){rank + i, rank, -rank};
            own[i] = (Narrow){rank + i, 7, rank};
            narrow[i].other = 100 + rank;
        }
        MPI_Request request = MPI_REQUEST_NULL;
        if (blocking) MPI_Allreduce(MPI_IN_PLACE, wide, COUNT, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        else MPI_Iallreduce(MPI_IN_PLACE, wide, COUNT, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Scan(own, narrow, COUNT, MPI_SHORT_INT, MPI_MINLOC, WORLD);
        for (int i = 0; i < COUNT; i++) {
            EXPECT(wide[i].value == ranks - 1 + i && wide[i].index == ranks - 1, "a wrong MPI_MAXLOC");
            EXPECT(narrow[i].value == i && narrow[i].index == 0, "a wrong MPI_MINLOC");
            /* Some hosts keep the non-blocking calls, and are less careful. */
            if (blocking) EXPECT_EQUAL(wide[i].other, -rank);
            EXPECT_EQUAL(narrow[i].other, 100 + rank);
        }
    }
}

SCENARIO(pairs_at_the_end_of_memory) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(memory != MAP_FAILED && !mprotect(memory + 3 * page, page, PROT_NONE), "no guard page");
    for (int count = 1; count < 600; count += 500) {
        /* The last pair ends at the guard, or its padding does. */
        for (int slack = 0; slack <= (int)sizeof(int); slack += sizeof(int)) {
            Wide *pairs = (Wide *)(memory + 3 * page - slack + sizeof(int)) - count;
            for (int i = 0; i < count; i++) pairs[i].value = rank + i, pairs[i].index = rank;
            MPI_Allreduce(MPI_IN_PLACE, pairs, count, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
            for (int i = 0; i < count; i++)
                EXPECT(pairs[i].value == ranks - 1 + i && pairs[i].index == ranks - 1, "a wrong MPI_MAXLOC");
        }
    }
    munmap(memory, 4 * page);
}

static void assign_sums(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    const Wide *left = in;
    Wide *right = inout;
    for (int i = 0; i < *count; i++)
        right[i] = (Wide){left[i].value + right[i].value, left[i].index + right[i].index, -1};
}

/* At some counts, a piece of the packed vector is a single element with a neighbour right behind it. */
SCENARIO(user_operation_that_assigns_structures) {
    enum { MOST = 8200 };
    Wide *own = allocate(MOST * sizeof *own), *sums = allocate(MOST * sizeof *sums);
    MPI_Op op;
    MPI_Op_create(assign_sums, true, &op);
    for (int i = 0; i < MOST; i++) own[i] = (Wide){rank + i, 1, 0};
    const int counts[] = {1, 2, 4097, MOST};
    for (int turn = 0; turn < LENGTH(counts); turn++) {
        MPI_Allreduce(own, sums, counts[turn], MPI_DOUBLE_INT, op, WORLD);
        for (int i = 0; i < counts[turn]; i++) {
            EXPECT_EQUAL(sums[i].value, sum_below(ranks) + ranks * i);
            EXPECT_EQUAL(sums[i].index, ranks);
            expect_canaries((char *)&sums[i] + offsetof(Wide, other), sizeof(int));
        }
    }
    MPI_Op_free(&op);
    free(own);
    free(sums);
}

typedef struct {
    double other[200], value;
} Late;

static void assign_largest(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    Late *left = in, *right = inout;
    for (int i = 0; i < *count; i++) {
        if (left[i].value > right[i].value) right[i] = left[i];
        left[i] = (Late){0};
    }
}

SCENARIO(user_operation_on_structures_that_begin_with_padding) {
    MPI_Datatype field, type;
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){offsetof(Late, value)}, MPI_DOUBLE, &field);
    MPI_Type_create_resized(field, 0, sizeof(Late), &type);
    MPI_Type_commit(&type);
    MPI_Op op;
    MPI_Op_create(assign_largest, true, &op);
    Late both[2] = {{.other = {rank}, .value = rank}, {.value = -rank}};
    MPI_Allreduce(MPI_IN_PLACE, both, 2, type, op, WORLD);
    EXPECT(both[0].value == ranks - 1 && both[1].value == 0 && both[0].other[0] == rank, "a wrong maximum");
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_free(&field);
}
