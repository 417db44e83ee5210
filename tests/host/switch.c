/* The scripts are run by lab/switch. Here they are only read, or run with nothing in $PATH. */
#include "fixture.h"

HOST_SUITE(switch_);

static json_int_t field(const char *name)
{
    json_t *report = json_loads(out, 0, NULL);
    cr_assert(json_is_integer(json_object_get(report, name)), "no %s in %s", name, out);
    json_int_t value = json_integer_value(json_object_get(report, name));
    json_decref(report);
    return value;
}

Test(switch_, headroom__matches_the_reference_calculator)
{
    static const struct {
        const char *line;
        json_int_t size, xon, xoff;
    } cases[] = {
#define HEADROOM(asic, rate, mtu, length)                                                          \
    "headroom --json --asic " asic " --linerate " rate " --mtu " mtu " --cable-length " length
        {HEADROOM("spc1", "100G", "9000", "1"), 96432, 19456, 19456},
        {HEADROOM("SPC1", "100", "9000", "1.0m"), 96432, 19456, 19456},
        {HEADROOM("spc1", "25g", "1500", "3"), 34246, 19456, 19456},
        {HEADROOM("spc2", "200Gb/s", "4200", "5"), 101178, 19456, 19456},
        {HEADROOM("spc3", "400G", "9000", "100"), 321118, 38912, 47912},
        {HEADROOM("spc4", "400G", "9000", "2"), 278702, 38912, 47912},
        /* The last, with 50 more bytes in each of 140.2 ns and 905 more quanta, times 3. */
        {HEADROOM("spc4", "800G", "9000", "2"), 473492, 38912, 47912},
        /* The first, plus 550 ns at 12.5 bytes each, times 192/97, less 7500 of the peer's MTU. */
        {HEADROOM("spc1", "100G", "9000", "1 --gearbox amos --macsec --peer-mtu 1500"), 102540,
         19456, 19456},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_exit(0, cases[i].line);
        cr_assert_eq(field("headroom_size"), cases[i].size, "%s", out);
        cr_assert(field("xon_thresh") == cases[i].xon && field("xoff_thresh") == cases[i].xoff);
    }
    expect_exit(0, "headroom");
    expect_in(out, "96432");
    expect_in(err, "assuming");
}

Test(switch_, headroom__allows_for_the_drivers_own_threshold)
{
    expect_exit(0, "headroom --mtu 9984 --json");
    cr_assert_geq(field("port_buffer_size"), field("headroom_size") + 2 * 9984 - 19456);
    cr_assert_eq(field("port_buffer_size") % 96, 0);
}

Test(switch_, switch__refuses_bad_input)
{
    static const char *const lines[] = {
        "headroom --asic spc9",
        "headroom --linerate 30G",
        "headroom --linerate 1e2",
        "headroom --cable-length -1",
        "headroom --cable-length nan",
        "headroom --cable-length 3ft",
        "headroom --mtu 0",
        "headroom --cable-length 999999",
        "headroom --check",
        "headroom --gearbox x",
        "switch --ports -x",
        "switch --ports a/b",
        "switch --ports swp[1-4",
        "switch --ports swp[]",
        "switch --ports swp1]",
        "switch --ports swp[4-1]",
        "switch --ports swp4-1",
        "switch --ports swp[1-]",
        "switch --ports swp[1-99999999999999999999]",
        "switch --ports swp[1-4],swp3:400G",
        "switch --ports swp1:400",
        "switch --ports swp1:0G",
        "switch --ports swp1:30G",
        "switch --ports swp1:100G:400G",
        "switch --ports swp1:999999m",
        "switch --ports :400G",
        "switch --ports ,",
        "switch --devlink nothing",
        "switch --buffer-size 97K",
        "switch --check --json",
        "switch --tclass 26",
        "switch --tclass 194",
        "switch swp1",
        "switch --ports sixteen_letters__",
        "switch --set link_mtu=60000",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(2, lines[i]);
        cr_assert_str_eq(out, "");
    }
}

Test(switch_, switch__corrects_the_published_recipe)
{
    expect_exit(0, "switch --ports swp1 --devlink pci/0000:03:00.0 --buffer-size 14024704");
    static const char *const parts[] = {
        "map_dscp 0:0 26:3 48:6\n",
        "quanta 256 256 2048 256 256 2048 priomap 7 7 7 4 7 7 1 7\n",
        "prio-buffer all:0 3:3 6:6\n",
        "net.ipv4.ip_forward_update_priority=0\n",
        "mtu 9000\n",
        "\"swp1\") headroom=96480 ;;",
        "tc 3 type ingress pool 1 th 11\n",
        "tc 3 type egress pool 5 th 16\n",
        "tc 6 type ingress pool 1 th 13\n",
        "parent 1:5 handle 15: red ecn nodrop",
        "prio-pfc all:off 3:on\n",
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        expect_in(out, parts[i]);
    expect_not_in(out, "flush");
    cr_assert(strstr(out, "ethtool -A") < strstr(out, "dcb pfc set") &&
              strstr(out, " ets bands") < strstr(out, "dcb buffer set"));
}

Test(switch_, switch__follows_the_hosts_configuration)
{
    configure("tos = 98\nlink_mtu = 4200\nroce_mode = lossy\n");
    expect_exit(0, "switch");
    expect_in(out, "map_dscp 0:0 24:3 48:6\n");
    expect_in(out, "mtu 4200\n");
    expect_in(out, "prio-pfc all:off\n");
    expect_not_in(out, "nodrop limit");
    expect_not_in(out, "pool 5");

    configure("[a]\ndevice = mlx5_0\ntos = 162\n[b]\ndevice = mlx5_1\ntos = 238\n");
    expect_exit(0, "switch");
    expect_in(out, "map_dscp 0:0 40:5 48:6 59:7\n");
    expect_in(out, "priomap 7 7 7 7 7 2 1 3\n");
    expect_in(out, "prio-pfc all:off 5:on 7:on\n");
    expect_exit(0, "--profile a switch --json");
    cr_assert(field("dscp") == 40 && field("priority") == 5 && field("headroom_size") == 96432);

    configure("tos = 98\n[a]\ntos = 106\n");
    expect_exit(2, "switch");
    expect_in(err, "one DSCP for each priority");
}

Test(switch_, switch__expands_ranges_and_sizes_each_port)
{
    expect_exit(0, "switch --asic spc3 --linerate 400G --cable-length 100 --ports "
                   "swp1-2:25G:3m,~swp[9-10,12]s[0-1]:2.5m --ports p[09-10],sw1-1:100g");
    expect_in(out, "set -- \"swp1\" \"swp2\" \"swp9s0\" \"swp9s1\" \"swp10s0\" \"swp10s1\" "
                   "\"swp12s0\" \"swp12s1\" \"p09\" \"p10\" \"sw1-1\"\n");
    expect_in(out, "\"p09\" | \"p10\") headroom=321120 ;; # 400G, 100 m\n");
    expect_in(out, " # 400G, 2.5 m\n");
    expect_in(out, " # 100G, 100 m\n");

    expect_exit(0, "switch --asic spc2 --mtu 4200 --ports swp1:5m:200G --json");
    expect_in(out, "\"headroom_size\": 101178");
    cr_assert_neq(field("headroom_size"), 101178);
    expect_not_in(err, "assuming");
    expect_exit(0, "switch --asic spc2 --ports swp1:5m:200G,swp2:200G");
    expect_in(err, "assuming");
}

Test(switch_, switch__keeps_names_as_text)
{
    expect_exit(0, "switch --ports $(>a),`>b`,\";>c;\",'\\,* --devlink p/$(>d)'\"");
    put("/sim/script", out);
    put("/sim/driver", "devlink() { printf '<%s>' \"$3\" >&2; }\n"
                       "ethtool() { :; }\ngrep() { :; }\nPATH=/nowhere\n. ./script\n");
    cr_assert_neq(run("/bin/sh", "driver"), 0);
    expect_in(err, "<$(>a)><`>b`><\";>c;\"><'\\><*>");
    expect_in(err, "<p/$(>d)'\">");
    for (int name = 'a'; name <= 'd'; name++)
        cr_assert(!file_exists(AT("/sim/%c", name)));
}

Test(switch_, switch__passes_shellcheck)
{
    static const char *const lines[] = {"switch",
                                        "switch --check --ports swp1,$x --buffer-size 12M",
                                        "switch --set roce_mode=lossy --ports swp1 --devlink a/b",
                                        "switch --set roce_mode=lossy --check"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(0, lines[i]);
        put("/sim/script", out);
        int status = run("shellcheck", "script");
        if (status == 127)
            cr_skip_test("shellcheck is not installed");
        cr_assert_eq(status, 0, "%s", out);
    }
}
