#include "config/rig.h"
#include "config/values.h"

#include <stdio.h>

CONFIG_SUITE(keys);

Test(keys, verve_config_new__has_the_documented_defaults)
{
    const struct session_settings *session = &settings->session;
    cr_expect(settings->nic.by == NIC_BY_DEFAULT && settings->nic.port == 0);
    cr_expect(settings->nic.gid_index == -1 && settings->nic.pkey == -1);
    cr_expect(session->tos == 106 && session->service_level == 0 && session->hop_limit == 64);
    cr_expect(session->transports == TRANSPORTS_AUTO && session->mtu == 0);
    cr_expect(session->slots == 32 && session->window == 128 && session->max_queued == 65536);
    cr_expect(session->max_message == 64 * MIB && session->call_timeout == 30 * SECOND);
    cr_expect(session->congestion_control);
    cr_expect(settings->expected_peers == 1 && settings->rc_max_sessions == 128);
    cr_expect(settings->peer_timeout == 5 * SECOND && settings->spin == 50 * MICROSECOND);
    cr_expect(settings->workers == 4 && settings->receive_ring == 0 && settings->udp_port == 0);
    cr_expect(settings->max_sessions == 32768 && settings->max_handshakes == 256);
    cr_expect(settings->max_reassembly == GIB && settings->pinned_pool == 256 * MIB);
    cr_expect(settings->pages.mode == HUGEPAGES_AUTO && settings->pages.numa_node == -1);
    cr_expect_eq(settings->allow_count, 0);
    for (size_t i = 0; i < COUNT_OF(settings->allow_tos); i++)
        cr_expect_eq(settings->allow_tos[i], UINT64_MAX);

    const struct host_settings *host = &settings->host;
    cr_expect(host->roce_mode == ROCE_SEMI_LOSSLESS && host->link_mtu == 0);
    cr_expect(host->cnp_dscp == 48 && host->cnp_priority == 6 && host->ecn == HOST_ON);
    cr_expect(host->selective_repeat == HOST_UNCHANGED && host->rttcc == HOST_UNCHANGED);
    cr_expect(!host->force_tclass && !host->nccl);
    cr_expect(host->roce_version == 2 && host->reserve_hugepages == 0);
}

Test(keys, config_keys__print_their_default_as_the_table_spells_it)
{
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        cr_expect_str_eq(get(key->name), key->initial, "%s", key->name);
        must_set(key->name, key->initial);
    }
}

Test(keys, config_keys__take_their_limits_and_nothing_beyond)
{
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        if (!key->type->units)
            continue;
        const char *unit = key->type == &type_time ? "ns" : "";
        long long top = strcmp(key->name, "tos") ? key->max : 254;
        long long tried[] = {key->min, top, key->min - 1, key->max + 1};
        for (size_t i = 0; i < COUNT_OF(tried); i++) {
            char text[32];
            snprintf(text, sizeof(text), "%lld%s", tried[i], unit);
            cr_expect_eq(verve_config_set(config, key->name, text), i < 2 ? 0 : -EINVAL, "%s = %s",
                         key->name, text);
        }
    }
}

Test(keys, config_keys__per_session_exactly_when_in_session_settings)
{
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        size_t at = key->offset - offsetof(struct settings, session);
        cr_expect_eq(at < sizeof(struct session_settings), !!(key->flags & KEY_SESSION), "%s",
                     key->name);
    }
}

Test(keys, key_find__names_the_nearest_key)
{
    static const char *const typos[][2] = {
        {"devcie", "'device'"},      {"gid", "'gid_index'"},        {"max_mesage", "'max_message'"},
        {"tclass", "'tos'"},         {"transport", "'transports'"}, {"timeout", "'call_timeout'"},
        {"hugepage", "'hugepages'"}, {"slot", "'slots'"},
    };
    for (size_t i = 0; i < COUNT_OF(typos); i++)
        expect_error(verve_config_set(config, typos[i][0], "1"), typos[i][1]);
}

static void expect_dump_loads_back(void)
{
    char *dump;
    size_t len;
    FILE *stream = open_memstream(&dump, &len);
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text line = {0};
        key_format_line(key, settings, &line);
        fprintf(stream, "%s\n", line.chars);
    }
    fclose(stream);

    verve_config *copy = verve_config_new();
    cr_assert_eq(verve_config_set(copy, "netdev", "a-hint"), 0);
    cr_assert_eq(verve_config_load(copy, file_of(dump, len), NULL), 0, "%s", verve_errmsg());
    cr_expect_arr_eq(config_settings(copy), settings, sizeof(*settings), "%s", dump);
    verve_config_free(copy);
    free(dump);
}

Test(keys, key_format_line__defaults_load_back)
{
    expect_dump_loads_back();
}

Test(keys, key_format_line__awkward_values_load_back)
{
    struct text allow = {0};
    for (int i = 0; i < ALLOW_MAX; i++)
        text_add(&allow, "2001:db8:1111:2222:3333:4444:5555:%x/127 ", 0xff00 + i);
    char path[256] = "/a b/#c ;d/\"e\"/";
    memset(path + strlen(path), 'x', sizeof(path) - 1 - strlen(path));

    must_load("device = mlx5_3:2\nsubnet = 10.1.0.0/16\npkey = 32769\ndscp = 46\n"
              "transports = ^rc\nmtu = 1400\nmax_message = 1000001\ncall_timeout = none\n"
              "spin = 1500ns\nallow_tos = 0, 104-106, 255\nhugepage_size = 1G\necn = off\n"
              "roce_version = unchanged\nendpoint_name = it's\n",
              NULL);
    must_set("allow", allow.chars);
    must_set("key_file", path);
    expect_dump_loads_back();
    must_set("port_index", "0");
    must_set("allow", "::ffff:0.0.0.0/90, 10.0.0.1");
    expect_dump_loads_back();
}
