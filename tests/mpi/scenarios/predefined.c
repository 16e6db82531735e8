/* Every predefined C and Fortran type, with every operation that MPI defines on it. */
#include "harness.h"
#include <complex.h>

typedef enum { NONE, INTEGER, REAL } Kind;

/* Two scalars stand for a complex number, or for a value and its index. */
typedef struct {
    Kind kind;
    int size;
} Scalar;

enum { SUM, PROD, MIN, MAX, LAND, LOR, LXOR, BAND, BOR, BXOR, MINLOC, MAXLOC, OPERATIONS };
enum {
    ARITHMETIC = 1 << SUM | 1 << PROD,
    ORDER = 1 << MIN | 1 << MAX,
    LOGIC = 1 << LAND | 1 << LOR | 1 << LXOR,
    BITS = 1 << BAND | 1 << BOR | 1 << BXOR,
    LOCATION = 1 << MINLOC | 1 << MAXLOC,
};

typedef struct {
    const char *name;
    MPI_Datatype handle;
    int operations;
    Scalar first, second;
} Type;

#define C_INTEGER(handle, c) \
    {#handle, handle, ARITHMETIC | ORDER | LOGIC | BITS, {INTEGER, sizeof(c)}, {NONE, 0}}
#define OTHER_INTEGER(handle, c) {#handle, handle, ARITHMETIC | ORDER | BITS, {INTEGER, sizeof(c)}, {NONE, 0}}
#define FLOATING(handle, c) {#handle, handle, ARITHMETIC | ORDER, {REAL, sizeof(c)}, {NONE, 0}}
#define COMPLEX(handle, c) \
    { \
        #handle, handle, ARITHMETIC, {REAL, sizeof(c)}, { REAL, sizeof(c) } \
    }
#define LOGICAL(handle, c) {#handle, handle, LOGIC, {INTEGER, sizeof(c)}, {NONE, 0}}
#define PAIR(handle, kind, c, index_kind, index) \
    { \
        #handle, handle, LOCATION, {kind, sizeof(c)}, { index_kind, sizeof(index) } \
    }

#define EACH_SCALAR(X) \
    X(INTEGER, int8_t) \
    X(INTEGER, int16_t) \
    X(INTEGER, int32_t) X(INTEGER, int64_t) X(REAL, float) X(REAL, double) X(REAL, long double)

static void store(Scalar scalar, void *target, double value) {
#define STORE(its_kind, c) \
    if (scalar.kind == its_kind && scalar.size == sizeof(c)) *(c *)target = (c)value;
    EACH_SCALAR(STORE)
}

static double load(Scalar scalar, const void *source) {
#define LOAD(its_kind, c) \
    if (scalar.kind == its_kind && scalar.size == sizeof(c)) return *(const c *)source;
    EACH_SCALAR(LOAD)
    return 0;
}

/* Small values, whose sums and products fit every type at up to 16 ranks. */
static double complex input(const Type *type, int operation, int peer, int index) {
    uint64_t random = mix(peer, index);
    if (1 << operation & LOCATION) return CMPLX(random % 3, random / 3 % 50);
    if (1 << operation & LOGIC) return random % 2;
    if (operation == PROD && peer >= 4) return 1;
    return CMPLX(random % 4, type->second.kind ? random / 4 % 4 : 0);
}

static double complex combined(int operation, double complex left, double complex right) {
    int a = creal(left), b = creal(right);
    if (1 << operation & LOCATION && a == b) return cimag(left) < cimag(right) ? left : right;
    switch (operation) {
    case SUM: return left + right;
    case PROD: return left * right;
    case MIN:
    case MINLOC: return a < b ? left : right;
    case MAX:
    case MAXLOC: return a > b ? left : right;
    case LAND:
    case BAND: return a & b;
    case LOR:
    case BOR: return a | b;
    default: return a ^ b;
    }
}

static void check(const Type *type, int operation, int count) {
    MPI_Op handles[] = {MPI_SUM,  MPI_PROD, MPI_MIN, MPI_MAX,  MPI_LAND,   MPI_LOR,
                        MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type->handle, &lower, &extent);
    int second = type->first.size > type->second.size ? type->first.size : type->second.size;
    char *own = allocate(count * extent), *reduced = allocate(count * extent),
         *copied = allocate(count * extent);
    for (int i = 0; i < count; i++) {
        store(type->first, own + i * extent, creal(input(type, operation, rank, i)));
        store(type->second, own + i * extent + second, cimag(input(type, operation, rank, i)));
    }
    MPI_Allreduce(own, reduced, count, type->handle, handles[operation], WORLD);
    char *result = rank == 0 ? reduced : copied;
    MPI_Bcast(result, count, type->handle, 0, WORLD);
    for (int i = 0; i < count; i++) {
        double complex expected = input(type, operation, 0, i);
        for (int peer = 1; peer < ranks; peer++)
            expected = combined(operation, expected, input(type, operation, peer, i));
        for (int copy = 0; copy < 2; copy++) {
            const char *at = (copy ? result : reduced) + i * extent;
            double complex actual = CMPLX(load(type->first, at), load(type->second, at + second));
            EXPECT(actual == expected, "%s, operation %d, element %d of %d%s: (%g, %g), not (%g, %g)",
                   type->name, operation, i, count, copy ? " after a bcast" : "", creal(actual),
                   cimag(actual), creal(expected), cimag(expected));
        }
    }
    free(own);
    free(reduced);
    free(copied);
}

static void check_all(const Type *types, int count) {
    for (const Type *type = types; type < types + count; type++)
        for (int operation = 0; operation < OPERATIONS; operation++)
            if (type->operations >> operation & 1) {
                check(type, operation, 3);
                check(type, operation, 1001);
            }
}

SCENARIO(c_types) {
    Type types[] = {
        C_INTEGER(MPI_SIGNED_CHAR, char),
        C_INTEGER(MPI_UNSIGNED_CHAR, char),
        C_INTEGER(MPI_SHORT, short),
        C_INTEGER(MPI_UNSIGNED_SHORT, short),
        C_INTEGER(MPI_INT, int),
        C_INTEGER(MPI_UNSIGNED, int),
        C_INTEGER(MPI_LONG, long),
        C_INTEGER(MPI_UNSIGNED_LONG, long),
        C_INTEGER(MPI_LONG_LONG, long long),
        C_INTEGER(MPI_UNSIGNED_LONG_LONG, long long),
        C_INTEGER(MPI_INT8_T, int8_t),
        C_INTEGER(MPI_UINT8_T, int8_t),
        C_INTEGER(MPI_INT16_T, int16_t),
        C_INTEGER(MPI_UINT16_T, int16_t),
        C_INTEGER(MPI_INT32_T, int32_t),
        C_INTEGER(MPI_UINT32_T, int32_t),
        C_INTEGER(MPI_INT64_T, int64_t),
        C_INTEGER(MPI_UINT64_T, int64_t),
        OTHER_INTEGER(MPI_AINT, MPI_Aint),
        OTHER_INTEGER(MPI_OFFSET, MPI_Offset),
        OTHER_INTEGER(MPI_COUNT, MPI_Count),
        FLOATING(MPI_FLOAT, float),
        FLOATING(MPI_DOUBLE, double),
        FLOATING(MPI_LONG_DOUBLE, long double),
        COMPLEX(MPI_C_FLOAT_COMPLEX, float),
        COMPLEX(MPI_C_DOUBLE_COMPLEX, double),
        COMPLEX(MPI_C_LONG_DOUBLE_COMPLEX, long double),
        COMPLEX(MPI_CXX_FLOAT_COMPLEX, float),
        COMPLEX(MPI_CXX_DOUBLE_COMPLEX, double),
        COMPLEX(MPI_CXX_LONG_DOUBLE_COMPLEX, long double),
        LOGICAL(MPI_C_BOOL, bool),
        LOGICAL(MPI_CXX_BOOL, bool),
        {"MPI_BYTE", MPI_BYTE, BITS, {INTEGER, 1}, {NONE, 0}},
        PAIR(MPI_SHORT_INT, INTEGER, short, INTEGER, int),
        PAIR(MPI_2INT, INTEGER, int, INTEGER, int),
        PAIR(MPI_LONG_INT, INTEGER, long, INTEGER, int),
        PAIR(MPI_FLOAT_INT, REAL, float, INTEGER, int),
        PAIR(MPI_DOUBLE_INT, REAL, double, INTEGER, int),
        PAIR(MPI_LONG_DOUBLE_INT, REAL, long double, INTEGER, int),
    };
    check_all(types, LENGTH(types));
}

/* The standard ABI learns Fortran's types only from a Fortran binding, which this program does not load. */
#ifndef MPI_ABI
SCENARIO(fortran_types) {
    Type types[] = {
        OTHER_INTEGER(MPI_INTEGER, int),
        OTHER_INTEGER(MPI_INTEGER1, int8_t),
        OTHER_INTEGER(MPI_INTEGER2, int16_t),
        OTHER_INTEGER(MPI_INTEGER4, int32_t),
        OTHER_INTEGER(MPI_INTEGER8, int64_t),
        FLOATING(MPI_REAL, float),
        FLOATING(MPI_DOUBLE_PRECISION, double),
        FLOATING(MPI_REAL4, float),
        FLOATING(MPI_REAL8, double),
        COMPLEX(MPI_COMPLEX, float),
        COMPLEX(MPI_DOUBLE_COMPLEX, double),
        COMPLEX(MPI_COMPLEX8, float),
        COMPLEX(MPI_COMPLEX16, double),
        PAIR(MPI_2INTEGER, INTEGER, int, INTEGER, int),
        PAIR(MPI_2REAL, REAL, float, REAL, float),
        PAIR(MPI_2DOUBLE_PRECISION, REAL, double, REAL, double),
    };
    check_all(types, LENGTH(types));
}
#endif
