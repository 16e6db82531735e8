"""The test bed: builds MPI programs, launches them through `peers`, and reads tiercoll's report."""
