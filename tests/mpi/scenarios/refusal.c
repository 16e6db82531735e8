/* Makes system calls fail as a container's seccomp profile does. REFUSE, or REFUSE_LATER for the
 * scenario here, is attach-eperm, attach-enosys or memfd. */
#include "harness.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void refuse_call(unsigned number, unsigned error) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {LENGTH(steps), steps};
    EXPECT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
           "seccomp: %s", strerror(errno));
}

static void refuse(const char *what) {
    if (!what) return;
    if (!strcmp(what, "memfd")) {
        refuse_call(SYS_memfd_create, EPERM);
        return;
    }
    unsigned error = strcmp(what, "attach-enosys") ? EPERM : ENOSYS;
    refuse_call(SYS_process_vm_readv, error);
    refuse_call(SYS_process_vm_writev, error);
}

__attribute__((constructor)) static void refuse_from_the_start(void) { refuse(getenv("REFUSE")); }

SCENARIO(from_now_on) { refuse(getenv("REFUSE_LATER")); }
