#include "rig.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

Test(rules, teardown__out_of_order)
{
    rig_open_hosts("mlx5-roce");
    add_srq(&a);
    rig_connect(IBV_QPT_RC);
    assert_breaks(SIMNIC_RULE_TEARDOWN, cr_assert_eq(ibv_destroy_srq(a.srq), EBUSY));
    assert_breaks(SIMNIC_RULE_TEARDOWN, cr_assert_eq(ibv_destroy_cq(a.cq), EBUSY));
    assert_breaks(SIMNIC_RULE_TEARDOWN, cr_assert_eq(ibv_destroy_comp_channel(a.channel), EBUSY));
    assert_breaks(SIMNIC_RULE_TEARDOWN, cr_assert_eq(ibv_dealloc_pd(a.pd), EBUSY));
    assert_breaks(SIMNIC_RULE_LEAK, cr_assert_eq(ibv_close_device(a.context), -1));
    assert_breaks(SIMNIC_RULE_LEAK, simnic_check_leaks());
    rig_close();
    cr_assert_eq(simnic_violations(SIMNIC_RULE_LEAK), 2);
}

static bool failed_once(const void *object)
{
    return !object && errno == ENOMEM && !simnic_fail_allocation(1);
}

Test(rules, fail_allocation__every_verb_that_makes_an_object)
{
    rig_open_hosts("mlx5-roce");
    struct ibv_qp_init_attr request = qp_request(&a, IBV_QPT_UD);
    struct ibv_ah_attr address = address_of(&a, &b);
    simnic_fail_allocation(2);
    cr_assert(failed_once(open_context("a")));
    cr_assert(failed_once(ibv_get_device_list(NULL)));
    cr_assert(failed_once(ibv_alloc_pd(a.context)));
    cr_assert(failed_once(ibv_reg_mr(a.pd, a.slots, 8, 0)));
    cr_assert(failed_once(ibv_create_comp_channel(a.context)));
    cr_assert(failed_once(ibv_create_cq(a.context, 1, NULL, NULL, 0)));
    cr_assert(failed_once(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}})));
    cr_assert(failed_once(ibv_create_qp(a.pd, &request)));
    cr_assert(failed_once(ibv_create_ah(a.pd, &address)));
    cr_assert(simnic_fail_allocation(0));
    rig_connect(IBV_QPT_UD);
    rig_close();
}

Test(rules, fork__the_child_aborts_with_the_rule_and_the_seed)
{
    rig_open("irdma", IBV_QPT_UD);
    int errors[2];
    cr_assert_eq(pipe(errors), 0);
    pid_t child = fork();
    if (child == 0) {
        struct ibv_wc wc;
        signal(SIGABRT, SIG_DFL);
        dup2(errors[1], STDERR_FILENO);
        ibv_poll_cq(a.cq, 1, &wc);
        _exit(0);
    }
    close(errors[1]);
    int status;
    char text[512] = "";
    char ending[64];
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    cr_assert_gt(read(errors[0], text, sizeof(text) - 1), 0);
    close(errors[0]);
    snprintf(ending, sizeof(ending), "SIMNIC_PROFILE=irdma SIMNIC_SEED=%llu",
             (unsigned long long)simnic_seed());
    cr_assert(strstr(text, "rule FORK") && strstr(text, ending), "%s", text);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    rig_close();
}
