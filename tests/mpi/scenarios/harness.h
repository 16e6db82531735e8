/* What all scenarios share. Each file is a family of scenarios, and all link into one program:
 *     scenarios [--threads] FAMILY[.SCENARIO]...
 * Rank 0 prints "passed FAMILY.SCENARIO" after each. A scenario suits any number of ranks from 2 up,
 * unless its comment says otherwise. */
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
enum { KIB = 1 << 10, MIB = 1 << 20, CANARY = 0xa5 };

/* This process's rank in WORLD, and the size of WORLD. */
extern int rank, ranks;

/* Defines a scenario of this file's family. */
#define SCENARIO(name) \
    static void name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_scenario(__FILE_NAME__, #name, name); } \
    static void name(void)
void add_scenario(const char *file, const char *name, void (*run)(void));

/* Ends the job with a printf-style message unless the condition holds. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : fail(__FILE_NAME__, __LINE__, __VA_ARGS__))
__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line, const char *format,
                                                          ...);

/* Compares two numbers, which a long double holds exactly. */
#define EXPECT_EQUAL(actual, expected) \
    EXPECT((actual) == (expected), "%s is %.20Lg, not %.20Lg", #actual, (long double)(actual), \
           (long double)(expected))

/* Has rank 0 print "measured NAME VALUE" for the Python side to judge. */
void measured(const char *name, long long value);

/* Memory filled with CANARY. */
void *allocate(size_t bytes);
void expect_canaries(const void *memory, size_t bytes);

/* A well-mixed function of two numbers: ranks draw the same random values without talking. */
static inline uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ a >> 29) * 0x9e3779b97f4a7c15u + b + 1;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* 0 + 1 + ... + (n - 1). */
static inline int sum_below(int n) { return n * (n - 1) / 2; }

int rank_in(MPI_Comm comm);
int size_of(MPI_Comm comm);
MPI_Datatype committed(MPI_Datatype type);

/* WORLD's first ranks, or MPI_COMM_NULL on the others. */
MPI_Comm first_ranks(int count);

/* Checks a blocking allreduce of the ranks of the communicator. */
void expect_sum_of_ranks(MPI_Comm comm);

/* A barrier made of files in the working directory, with no MPI call. */
void meet_outside_mpi(void);

/* The memory behind this process's tiercoll segment, or 0 if it has none. */
long long segment_bytes(void);
int open_descriptors(void);
