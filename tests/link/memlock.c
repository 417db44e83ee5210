#include "link/memlock.h"

#include "link/harness.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

void limit_memlock(size_t bytes)
{
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}))
        cr_skip_test("the memlock limit is already lower");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    cr_assert_eq(syscall(SYS_capset, &header, none), 0);
    cr_assert_eq(memlock_limit(), bytes);
    link_options.paths = 128; /* the default rc_max_sessions */
#ifdef SIMULATED_NIC
    struct simnic_faults faults = simnic_faults();
    faults.memlock = bytes;
    simnic_set_faults(&faults);
#endif
}
