#include "bench/rig.h"

#include <criterion/criterion.h>

#include "bench/timing.h"

struct rig rig;

void rig_open(void)
{
    rig_open_on("udp");
}

void rig_open_on(const char *transports)
{
    struct verve_endpoint_info info;
    verve_config *config = verve_config_new();

    clock_init();
    cr_assert_eq(verve_config_set(config, "transports", transports), 0);
    cr_assert_eq(verve_open(&rig.service.endpoint, config), 0, "%s", verve_errmsg());
    cr_assert_eq(verve_open(&rig.client, config), 0, "%s", verve_errmsg());
    verve_config_free(config);

    rig.service.hello = "{}";
    cr_assert_eq(service_start(&rig.service), 0);
    cr_assert_eq(verve_listen(rig.service.endpoint, "127.0.0.1:0"), 0);
    cr_assert_eq(verve_describe(rig.service.endpoint, &info, sizeof(info)), 0);
    cr_assert_eq(verve_connect(rig.client, info.address, NULL, &rig.session), 0);
}

void rig_close(void)
{
    verve_close(rig.client);
    service_stop(&rig.service);
    verve_close(rig.service.endpoint);
}

void rig_turn(void)
{
    verve_poll(rig.client);
    verve_poll(rig.service.endpoint);
}
