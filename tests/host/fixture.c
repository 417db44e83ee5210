#include "fixture.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT_SIZE 65536

const char *out, *err;

static char root[] = "/tmp/verve-host-XXXXXX";

static void make_folders(const char *path)
{
    struct path full = host_path("%s", path);
    for (char *slash = full.text + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(full.text, 0755);
    }
}

void put(const char *path, const char *text)
{
    make_folders(path);
    FILE *file = fopen(AT("%s", path), "we");
    cr_assert(file, "cannot write %s", path);
    fputs(text, file);
    fclose(file);
}

static PRINTF_LIKE(2, 3) void put_at(const char *text, const char *format, ...)
{
    char path[512];
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof(path), format, args);
    va_end(args);
    put(path, text);
}

void put_link(const char *path, const char *target)
{
    make_folders(path);
    unlink(AT("%s", path));
    cr_assert_eq(symlink(AT("%s", target), AT("%s", path)), 0);
}

static const char *read_into(char text[TEXT_SIZE], const char *full_path)
{
    FILE *file = fopen(full_path, "re");
    if (!file)
        return "(absent)";
    text[fread(text, 1, TEXT_SIZE - 1, file)] = '\0';
    fclose(file);
    return text;
}

const char *get(const char *path)
{
    static char text[TEXT_SIZE];
    return read_into(text, AT("%s", path));
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static FTS *walk(char *full_path)
{
    return fts_open((char *[]){full_path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
}

void erase(const char *path)
{
    struct path full = host_path("%s", path);
    FTS *tree = walk(full.text);
    for (FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_path);
    fts_close(tree);
}

void configure(const char *text)
{
    put("/sim/verve.conf", text);
}

char *snapshot(void)
{
    char *text;
    size_t len;
    FILE *list = open_memstream(&text, &len);
    FTS *tree = walk(root);
    for (FTSENT *entry; (entry = fts_read(tree));) {
        const char *path = entry->fts_path + strlen(root);
        if (!strncmp(path, "/sim", 4) || !strncmp(path, "/var", 4) || entry->fts_info == FTS_DP)
            continue;
        fprintf(list, "%s:", path);
        FILE *file = entry->fts_info == FTS_F ? fopen(entry->fts_path, "re") : NULL;
        for (int byte; file && (byte = fgetc(file)) != EOF;)
            fprintf(list, byte < ' ' ? "^%d" : "%c", byte);
        if (file)
            fclose(file);
        fputc('\n', list);
    }
    fts_close(tree);
    fclose(list);
    return text;
}

void expect_unchanged(char *before)
{
    char *after = snapshot();
    size_t line = 0;
    for (size_t i = 0; before[i] && before[i] == after[i]; i++)
        line = before[i] == '\n' ? i + 1 : line;
    cr_assert(!strcmp(before, after), "was %.200s\nis  %.200s", before + line, after + line);
    free(before);
    free(after);
}

int logged(const char *text)
{
    int count = 0;
    char line[512];
    FILE *log = fopen(AT("/sim/log"), "re");
    while (fgets(line, sizeof(line), log))
        count += strstr(line, text) != NULL;
    fclose(log);
    return count;
}

static const char *inner(const struct path *path)
{
    return path->text + strlen(root);
}

static void add_card(const char *pci)
{
    static const char *const files[][2] = {
        {"roce_adp_retrans_en", "1\n"},
        {"roce_tx_window_en", "0\n"},
        {"roce_slow_restart_en", "1\n"},
        {"roce_slow_restart_idle_en", "0\n"},
        {"adaptive_routing_forced_en", "1\n"},
        {"selective_repeat_forced_en", "0\n"},
        {"slot15", "1\n"},
        {"ROCE_CC_LEGACY_DCQCN", "True(1) False(0) False(0)\n"},
        {"ROCE_CC_PRIO_MASK_P1", "255 255 255\n"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        put_at(files[i][1], "/sys/bus/pci/devices/%s/sim/%s", pci, files[i][0]);
}

void host_add_netdev(const char *netdev, const char *pci, const char *driver)
{
    put_at("0\n", "/sys/class/net/%s/dev_port", netdev);
    *sim_link_open(netdev) = (struct sim_link){
        .mtu = 1500, .rx_pause = true, .tx_pause = true, .pfc = {.pfc_cap = 8, .delay = 7}};
    if (!pci)
        return;
    struct path function = host_path("/sys/bus/pci/devices/%s", pci);
    struct path from = host_path("/sys/class/net/%s/device", netdev);
    struct path module = host_path("/sys/bus/pci/drivers/%s", driver);
    put_at("0\n", "%s/numa_node", inner(&function));
    put_link(inner(&from), inner(&function));
    from = host_path("%s/driver", inner(&function));
    put_link(inner(&from), inner(&module));
    if (strcmp(driver, "mlx5_core") != 0)
        return;
    add_card(pci);
    for (int i = 0; i < 16; i++)
        put_at("0\n", "/sys/class/net/%s/ecn/roce_%cp/enable/%d", netdev, "nr"[i / 8], i % 8);
    put_at("48\n", "/sys/class/net/%s/ecn/roce_np/cnp_dscp", netdev);
    put_at("6\n", "/sys/class/net/%s/ecn/roce_np/cnp_802p_prio", netdev);
}

void host_stack(const char *upper, const char *lower)
{
    struct path above = host_path("/sys/class/net/%s", upper);
    struct path below = host_path("/sys/class/net/%s", lower);
    if (!file_exists(above.text)) {
        host_add_netdev(upper, NULL, NULL);
        sim_link_open(upper)->mtu = sim_link_open(lower)->mtu;
    }
    if (!strncmp(upper, "bond", 4))
        put_at("802.3ad 4\n", "%s/bonding/mode", inner(&above));
    cr_assert(!symlink(below.text, AT("%s/lower_%s", inner(&above), lower)) &&
              !symlink(above.text, AT("%s/upper_%s", inner(&below), upper)));
}

void host_set_gid(const char *device, int index, const char *gid, const char *type,
                  const char *netdev)
{
    put_at(gid, "/sys/class/infiniband/%s/ports/1/gids/%d", device, index);
    if (type) {
        put_at(type, "/sys/class/infiniband/%s/ports/1/gid_attrs/types/%d", device, index);
        put_at(netdev, "/sys/class/infiniband/%s/ports/1/gid_attrs/ndevs/%d", device, index);
    }
}

void host_add_port(const char *device, int port, const char *netdev)
{
    put_at("Ethernet\n", "/sys/class/infiniband/%s/ports/%d/link_layer", device, port);
    put_at("4: ACTIVE\n", "/sys/class/infiniband/%s/ports/%d/state", device, port);
    put_at("", "/sys/class/infiniband/%s/tc/%d/traffic_class", device, port);
    put_at("0\n", "/sys/class/infiniband/%s/cm/%d/default_roce_tos", device, port);
    put_at("RoCE v2\n", "/sys/class/infiniband/%s/cm/%d/default_roce_mode", device, port);
    if (netdev)
        put_at(netdev, "/sys/class/infiniband/%s/ports/%d/gid_attrs/ndevs/0", device, port);
}

void host_add_nic(const char *device, const char *netdev, const char *pci, const char *driver)
{
    struct path function = host_path("/sys/bus/pci/devices/%s", pci);
    struct path from = host_path("/sys/class/infiniband/%s/device", device);
    host_add_netdev(netdev, pci, driver);
    host_add_port(device, 1, netdev);
    put_link(inner(&from), inner(&function));
    put_at("", "%s/infiniband/%s", inner(&function), device);
    put_at("22.39.1002\n", "/sys/class/infiniband/%s/fw_ver", device);
    put_at("1: CA\n", "/sys/class/infiniband/%s/node_type", device);
    for (int i = 0; i < 4; i++)
        host_set_gid(device, i,
                     i < 2 ? "fe80:0000:0000:0000:0200:00ff:fe00:0001\n"
                           : "0000:0000:0000:0000:0000:ffff:c000:0201\n",
                     i % 2 ? "RoCE v2\n" : "IB/RoCE v1\n", netdev);
}

static void forget_verve_variables(void)
{
    for (size_t i = 0; environ[i];) {
        char name[128];
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        if (strncmp(name, "VERVE_", 6) != 0 || unsetenv(name))
            i++;
    }
}

void host_create(void)
{
    cr_assert(mkdtemp(root));
    forget_verve_variables();
    setenv("SIM_ROOT", root, 1);
    setenv("VERVE_CONFIG", AT("/sim/verve.conf"), 1);
    configure("");
    put("/sim/log", "");
    put("/sim/input", "");
    put("/sim/mstflint", "21\n");
    put("/proc/mounts", "configfs /sys/kernel/config configfs rw 0 0\n");
    put("/proc/meminfo", "MemTotal: 1 kB\nHugepagesize:       2048 kB\n");
    put("/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages", "0\n");
    put("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "0\n");
    static const char *const folders[] = {"/sys/kernel/config/rdma_cm/", "/run/systemd/system/",
                                          "/etc/systemd/system/", "/etc/udev/rules.d/",
                                          "/usr/bin/"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        make_folders(folders[i]);
    cr_assert(!symlink(SIM_TOOLS "/mstreg", AT("/usr/bin/mstreg")) &&
              !symlink(SIM_TOOLS "/mstconfig", AT("/usr/bin/mstconfig")) &&
              !symlink(SIM_TOOLS "/log-only", AT("/usr/bin/systemctl")) &&
              !symlink(SIM_TOOLS "/log-only", AT("/usr/bin/udevadm")));
    host_add_nic("mlx5_0", "eth0", "0000:3b:00.0", "mlx5_core");
    host_add_nic("mlx5_1", "eth1", "0000:3b:00.1", "mlx5_core");
    put(PCI0 "/numa_node", "1\n");
}

void host_destroy(void)
{
    erase("/");
}

pid_t start(const char *program, const char *line)
{
    pid_t pid = fork();
    cr_assert_geq(pid, 0);
    if (pid)
        return pid;
    static char words[4096];
    char *argv[64] = {(char *)program};
    char *rest = words;
    snprintf(words, sizeof(words), "%s", line);
    for (int i = 1; i < 63 && (argv[i] = strsep(&rest, " ")); i++)
        for (char *at; (at = strchr(argv[i], '~'));)
            *at = ' ';
    dup2(open(AT("/sim/input"), O_RDONLY), STDIN_FILENO);
    dup2(open(AT("/sim/out-%d", getpid()), O_WRONLY | O_CREAT, 0644), STDOUT_FILENO);
    dup2(open(AT("/sim/err-%d", getpid()), O_WRONLY | O_CREAT, 0644), STDERR_FILENO);
    if (!chdir(AT("/sim")))
        execvp(program, argv);
    _exit(127);
}

int finish(pid_t pid)
{
    static char out_text[TEXT_SIZE];
    static char err_text[TEXT_SIZE];
    int status;
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    out = read_into(out_text, AT("/sim/out-%d", pid));
    err = read_into(err_text, AT("/sim/err-%d", pid));
    expect_not_in(err, "Sanitizer");
    expect_not_in(err, "runtime error");
    cr_assert_eq(logged("violation"), 0, "PFC and global pause were on together");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run(const char *program, const char *line)
{
    return finish(start(program, line));
}

const char *step(const char *target, const char *setting, const char *field)
{
    static char value[2048];
    json_t *report = json_loads(out, 0, NULL);
    cr_assert(report, "not JSON:\n%s%s", out, err);
    json_t *steps = json_object_get(report, "steps");
    snprintf(value, sizeof(value), "(no step)");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_t *entry = json_array_get(steps, i);
        const char *text = json_string_value(json_object_get(entry, field));
        if (!strcmp(json_string_value(json_object_get(entry, "target")), target) &&
            !strcmp(json_string_value(json_object_get(entry, "setting")), setting))
            snprintf(value, sizeof(value), "%s", text ? text : "(null)");
    }
    json_decref(report);
    return value;
}
