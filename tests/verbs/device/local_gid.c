/* Which of a port's GIDs a path starts from, on the simulated NIC. */
#include "link/harness.h"
#include "simnic/simnic.h"

#include <arpa/inet.h>
#include <stdio.h>

/* Near has 192.0.2.1 and, on a VLAN, 203.0.113.1. Far is on that VLAN alone. */
static void build_hosts(void)
{
    harness_init();
    if (simnic_model(NULL).infiniband)
        cr_skip_test("not for InfiniBand");
    struct simnic_port *both = simnic_active_port();
    simnic_set_gid(both, 20, &(struct simnic_gid){"203.0.113.1/24", "near.100", .vlan = 100});
    struct simnic_port *vlan_only = simnic_add_port("far", NULL);
    simnic_set_gid(vlan_only, 0, &(struct simnic_gid){"203.0.113.2/24", "far.100", .vlan = 100});
    request.by = NIC_BY_DEVICE;
    strcpy(request.device, "far");
    assert_ok(end_open(&far, transport_under_test()));
    snprintf(request.device, sizeof(request.device), "%s", simnic_port_info(both).device);
}

static void finish(void)
{
    close_all();
    simnic_check_leaks();
}

TestSuite(local_gid, .init = build_hosts, .fini = finish);

/* As if the control connection had come in at `ip`. */
static struct owner *open_from(const char *ip)
{
    cr_assert_eq(inet_pton(AF_INET6, ip, &options.local_ip.sin6_addr), 1);
    struct owner *owner = owner_new(&near);
    assert_ok(owner_open_path(owner));
    return owner;
}

static bool starts_from(const struct owner *owner, const char *ip)
{
    struct in6_addr gid;
    cr_assert_eq(inet_pton(AF_INET6, ip, &gid), 1);
    return memmem(&owner->address, sizeof(owner->address), &gid, sizeof(gid)) != NULL;
}

Test(local_gid, path_open__starts_from_the_address_that_the_peer_reached)
{
    assert_ok(end_open(&near, transport_under_test()));
    cr_assert(starts_from(open_from("::ffff:192.0.2.1"), "::ffff:192.0.2.1"));
    cr_assert(starts_from(open_from("::ffff:198.51.100.1"), "::ffff:192.0.2.1"));
    open_from("::ffff:203.0.113.1");
    struct connection connection = connect_ends();
    exchange(connection, FULL);

    simnic_set_gid(simnic_active_port(), 20, NULL);
    pump_until(connection.near->failures);
    cr_assert_eq(connection.near->error, -EADDRNOTAVAIL);
    cr_assert(starts_from(open_from("::ffff:203.0.113.1"), "::ffff:192.0.2.1"));
}

Test(local_gid, path_open__keeps_to_a_configured_gid)
{
    request.gid_index = simnic_port_info(simnic_active_port()).gid_index;
    assert_ok(end_open(&near, transport_under_test()));
    cr_assert(starts_from(open_from("::ffff:192.0.2.1"), "::ffff:203.0.113.1"));
}

Test(local_gid, path_open__takes_no_worse_gid_and_no_other_family)
{
    simnic_set_gid(simnic_active_port(), 21, &(struct simnic_gid){.address = "2001:db8::1/64"});
    assert_ok(end_open(&near, transport_under_test()));
    cr_assert(starts_from(open_from("2001:db8::1"), "::ffff:192.0.2.1"));
    cr_assert(starts_from(open_from("::ffff:198.51.100.7"), "::ffff:192.0.2.1"));
}

Test(local_gid, path_connect__names_the_flaw_of_a_gid)
{
    request.gid_index = 0;
    assert_ok(end_open(&near, transport_under_test()));
    struct owner *owner = open_from("::1");
    set_fault(ah_error, ETIMEDOUT);
    set_fault(rtr_error, ETIMEDOUT);
    cr_assert_eq(owner_connect(owner, open_from("::1")), -ETIMEDOUT);
    assert_contains(verve_errmsg(), "GID 0 is ");
    assert_contains(verve_errmsg(), "crosses no router");
}
