! Calls collectives through one of the three Fortran bindings: compile with -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08.
program bindings
#if defined(USE_MPI_F08)
    use mpi_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#if defined(USE_MPI)
    use mpi
#endif
    implicit none
#if defined(MPIF_H)
    include 'mpif.h'
#endif
    HANDLE(MPI_Comm) :: comm
    HANDLE(MPI_Request) :: request
    HANDLE(MPI_Datatype) :: every_second
    HANDLE(MPI_Op) :: keep_left
    integer :: rank, ranks, error, i
    integer, allocatable :: each(:), received(:)
    integer, asynchronous :: values(4)
    double precision :: located(2)
    double complex :: sums(3)
    logical :: flags(2)
#if !defined(USE_MPI_F08)
    external :: take_left
#else
    procedure(MPI_User_function) :: take_left
#endif

    call MPI_Init(error)
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
    call MPI_Comm_rank(comm, rank, error)
    call MPI_Comm_size(comm, ranks, error)
    call MPI_Barrier(comm, error)

    sums = dcmplx(1, rank)
    call MPI_Allreduce(MPI_IN_PLACE, sums, 3, MPI_DOUBLE_COMPLEX, MPI_SUM, comm, error)
    if (any(sums /= dcmplx(ranks, ranks*(ranks - 1)/2))) error stop 'complex sum'

    flags = [rank == 0, .true.]
    call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, comm, error)
    if (flags(1) .or. .not. flags(2)) error stop 'logical and'

    located = [dble(-rank), dble(rank)]
    call MPI_Allreduce(MPI_IN_PLACE, located, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, comm, error)
    if (any(located /= [1 - ranks, ranks - 1])) error stop 'minloc'

    values = rank + 5
    call MPI_Op_create(take_left, .false., keep_left, error)
    call MPI_Scan(MPI_IN_PLACE, values, 4, MPI_INTEGER, keep_left, comm, error)
    call MPI_Op_free(keep_left, error)
    if (any(values /= 5)) error stop 'user operation'

    values = rank
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, every_second, error)
    call MPI_Type_commit(every_second, error)
    call MPI_Bcast(values, 1, every_second, 1, comm, error)
    call MPI_Type_free(every_second, error)
    if (any(values /= [1, rank, 1, rank])) error stop 'bcast of a vector'

    each = [(10*rank + i, i=0, ranks - 1)]
    allocate (received(ranks))
    call MPI_Alltoall(each, 1, MPI_INTEGER, received, 1, MPI_INTEGER, comm, error)
    if (any(received /= [(10*i + rank, i=0, ranks - 1)])) error stop 'alltoall'

    values = 1
    call MPI_Iallreduce(MPI_IN_PLACE, values, 4, MPI_INTEGER, MPI_SUM, comm, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    if (any(values /= ranks)) error stop 'iallreduce'

    call MPI_Comm_free(comm, error)
    call MPI_Finalize(error)
end program

#if defined(USE_MPI_F08)
subroutine take_left(left, right, count, datatype)
    use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
    use mpi_f08, only: MPI_Datatype
    type(c_ptr), value :: left, right
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: from(:), to(:)
    call c_f_pointer(left, from, [count])
    call c_f_pointer(right, to, [count])
    to = from
end subroutine
#else
subroutine take_left(left, right, count, datatype)
    integer :: count, datatype, left(count), right(count)
    right = left
end subroutine
#endif
