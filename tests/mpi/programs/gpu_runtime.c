/* A stand-in for a GPU vendor's runtime: tiercoll knows one by the name of its file. */
int stand_in_for_a_gpu_runtime;
