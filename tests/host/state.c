#include "fixture.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

HOST_SUITE(state);

#define EVERYTHING                                                                                 \
    "device = mlx5_0\nlink_mtu = 9000\nnccl = yes\nforce_tclass = yes\nreserve_hugepages = 8M\n"

Test(state, restore__brings_back_the_values_before_the_first_apply)
{
    configure(EVERYTHING);
    sim_link_open("eth0")->tx_pause = false;
    put(CM_TOS0, "32\n");
    char *before = snapshot();
    expect_exit(0, "apply");
    expect_exit(0, "apply --tclass 162 --set link_mtu=4200 --set roce_mode=lossless");
    expect_in(get(SAVED), "\"version\": 1");
    expect_exit(0, "restore --json");
    expect_step("eth0", "global_pause", "current", "rx");
    expect_unchanged(before);
    expect_file(SAVED, "(absent)");
    expect_exit(0, "restore");
    expect_in(err, "nothing to restore");
}

Test(state, restore__works_after_a_kill_before_any_write)
{
    configure(EVERYTHING);
    int kills = 0;
    for (bool finished = false; !finished; kills++) {
        char at[16];
        char *before = snapshot();
        snprintf(at, sizeof(at), "%d", kills + 1);
        setenv("SIM_SIGNAL_AT", at, 1);
        int status = roce("apply");
        cr_assert(status == 0 || status == 128 + SIGKILL);
        finished = !status;
        cr_assert(file_exists(AT(SAVED)), "nothing was saved before write %s", at);
        unsetenv("SIM_SIGNAL_AT");
        expect_exit(0, "restore");
        erase("/sys/kernel/config/rdma_cm/mlx5_0"); /* SIGKILL can leave it; it holds no state */
        expect_unchanged(before);
    }
    cr_assert_gt(kills, 8);
}

Test(state, restore__works_after_a_kill_inside_a_tool_and_inside_restore)
{
    configure(EVERYTHING);
    char *before = snapshot();
    put(CARD0 "/kills", "");
    expect_exit(128 + SIGKILL, "apply");
    erase(CARD0 "/kills");
    expect_exit(0, "apply");
    setenv("SIM_SIGNAL_AT", "3", 1);
    expect_exit(128 + SIGKILL, "restore");
    unsetenv("SIM_SIGNAL_AT");
    expect_exit(0, "restore");
    expect_unchanged(before);
}

Test(state, state_lock__holds_off_every_other_run, .timeout = 60)
{
    int status;
    setenv("SIM_SIGNAL_AT", "2", 1);
    setenv("SIM_SIGNAL", "19", 1);
    pid_t first = start(SIM_PROGRAM, "apply -d mlx5_0");
    cr_assert(waitpid(first, &status, WUNTRACED) == first && WIFSTOPPED(status));
    unsetenv("SIM_SIGNAL_AT");
    pid_t second = start(SIM_PROGRAM, "check -d mlx5_0");
    char errors[32];
    snprintf(errors, sizeof(errors), "/sim/err-%d", second);
    for (int i = 0; i < 2000 && !strstr(get(errors), "waiting for another"); i++)
        usleep(10000);
    kill(first, SIGCONT);
    cr_assert_eq(finish(first), 0);
    cr_assert_eq(finish(second), 0, "it saw a half-finished apply:\n%s", out);
    expect_in(err, "waiting for another");
}

Test(state, state_load__refuses_what_it_cannot_trust)
{
    static const char *const files[][2] = {
        {"{\"version\": 1, \"saved\": [", "damaged"},
        {"", "damaged"},
        {"{\"version\": 2, \"saved\": []}", "newer verve-roce"},
        {"{\"saved\": []}", "lacks 'version'"},
        {"{\"version\": 1, \"saved\": [{\"setting\": \"mtu\", \"target\": \"../x\", "
         "\"device\": \"\", \"value\": \"1\"}]}",
         "entry 1"},
    };
    char *before = snapshot();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        put(SAVED, files[i][0]);
        expect_exit(1, "apply -d mlx5_0");
        expect_in(err, files[i][1]);
        expect_exit(1, "restore");
        expect_file(SAVED, files[i][0]);
    }
    expect_unchanged(before);
}

Test(state, apply__changes_nothing_if_it_cannot_save)
{
    put("/var/lib/verve-roce", "a file in the way");
    char *before = snapshot();
    expect_exit(1, "apply -d mlx5_0");
    expect_unchanged(before);
}

Test(state, restore__takes_only_the_named_devices)
{
    char *before = snapshot();
    expect_exit(0, "apply --all --set nccl=yes");
    expect_exit(0, "restore -d mlx5_1");
    expect_in(err, "values remain");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en && !sim_link_open("eth1")->pfc.pfc_en);
    expect_in(get(NCCL), "NCCL_IB_TC=106");
    expect_exit(0, "restore -d mlx5_0");
    expect_unchanged(before);
}

Test(state, restore__keeps_what_it_could_not_bring_back)
{
    char *before = snapshot();
    expect_exit(0, "apply -d mlx5_0");
    sim_link_open("eth0")->pfc_errno = EIO;
    expect_exit(1, "restore");
    expect_file(CM_TOS0, "0\n");
    sim_link_open("eth0")->pfc_errno = 0;
    expect_exit(0, "restore");
    expect_unchanged(before);
}

Test(state, restore__follows_a_renamed_interface)
{
    sim_link_open("eth0")->mtu = 2000;
    expect_exit(0, "apply -d mlx5_0 --set link_mtu=9000");
    cr_assert(!rename(AT("/sys/class/net/eth0"), AT("/sim/away")) &&
              !rename(AT("/sys/class/net/eth1"), AT("/sys/class/net/eth0")));
    expect_exit(1, "restore");
    expect_in(out, "the NIC is not there");
    cr_assert_eq(rename(AT("/sim/away"), AT("/sys/class/net/ens1")), 0);
    expect_exit(0, "restore");
    cr_assert(sim_link_open("ens1")->mtu == 2000 && sim_link_open("eth0")->mtu == 1500);
}
