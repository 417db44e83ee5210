#include "config/rig.h"

#include <stdio.h>

CONFIG_SUITE(file);

Test(file, verve_config_load__as_typed_means_the_same_as_clean)
{
    static const char *const files[] = {
        "tos = 160\nslots = 8\n[fast]\ndevice = mlx5_3\n",
        "\xef\xbb\xbftos = 160\r\nslots = 8\r\n[fast]\r\ndevice = mlx5_3\r\n",
        "tos = 160\rslots = 8\r[fast]\rdevice = mlx5_3",
        "TOS=0xA0\nSlots:8\n[ FAST ]\nDevice\t=\tmlx5_3 \t\n",
        "  tos = 160\n    slots = 8\n  [fast]\n\t\tdevice = mlx5_3\n",
        "# a\n; b\ntos = 160 # c\nslots = 8; d\n[fast] # e\n  # f\ndevice = mlx5_3 ; g = h\n",
        "tos = \"160\"# c\nslots = '8 # e'\n[fast];\ndevice = \"mlx5_3\" ; \"d\"\n",
        "tos\302\240=\302\240160\n[fast]\nslots = 8\n[slow]\nslots = 1\n[fast]\ndevice = mlx5_3\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        must_load("tos = 0\nslots = 1\ndevice = auto\n", NULL);
        must_load(files[i], "fast");
        cr_expect(settings->session.tos == 160 && settings->session.slots == 8, "%s", files[i]);
        cr_expect_str_eq(settings->nic.device, "mlx5_3", "%s", files[i]);
    }
}

Test(file, verve_config_load__keeps_comment_marks_inside_a_path)
{
    must_load("key_file = /keys/a#b;c # the key\nhugepage_dir = \"/mnt/a ;b #c\"\n", NULL);
    cr_expect_str_eq(settings->credential.key_file, "/keys/a#b;c");
    cr_expect_str_eq(settings->pages.directory, "/mnt/a ;b #c");
}

Test(file, verve_config_load__never_cuts_a_long_line)
{
    struct text file = {0};
    text_add(&file, "# %400s slots = 1\ntos = %400s160 # %400s\n", "", "", "window = 4");
    must_load(file.chars, NULL);
    cr_expect(settings->session.tos == 160 && settings->session.slots == 32);
    cr_expect_eq(settings->session.window, 128);

    text_add(&file, "slots = 8%400s9\n", "");
    expect_error(load(file.chars, NULL), ":3: slots");
}

Test(file, verve_config_load__names_the_file_and_line)
{
    static const char *const cases[][2] = {
        {"\n# c\r\n[a]\n\ndevcie = x\n", ":5: unknown key 'devcie'; did you mean 'device'?"},
        {"tos = 1\n[other]\nslots = 5000\n", ":3: slots: '5000' is out of range"},
        {"tos = 1\nslots 8\ntos = 2\n", ":2: expected key = value"},
        {"slots\n", ":1: expected key = value"},
        {"allow = 10.0.0.0/8,\n    10.1.0.0/16\n", ":2: expected key = value"},
        {"[a]\n[a\n", ":2: expected [name]"},
        {"[a] tos = 1\n", ":1: expected [name]"},
        {"[]\n", ":1: the profile has no name"},
        {"[aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa]\n", "at most 48"},
        {"device = \"mlx5_0\n", ":1: device: put one pair of quotes"},
        {"transports = \"rc\", \"ud\"\n", ":1: transports: put one pair of quotes"},
        {"transports = rc;ud\n", ":1: transports"},
        {"= 5\n", ":1: unknown key"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_error(load(cases[i][0], NULL), cases[i][1]);
        cr_expect(strstr(verve_errmsg(), file_of("", 0)) == verve_errmsg(), "%s", verve_errmsg());
    }
    cr_expect_eq(settings->session.tos, 106);
}

Test(file, verve_config_load__refuses_what_is_no_configuration)
{
    cr_expect_eq(verve_config_load(config, "/no/such.conf", NULL), -ENOENT);
    expect_error(-1, "/no/such.conf");
    cr_expect_eq(verve_config_load(config, "/", NULL), -EISDIR);
    cr_expect_eq(verve_config_load(config, "/dev/zero", NULL), -EFBIG);
    expect_error(verve_config_load(config, file_of("\xff\xfet\0o\0s\0", 8), NULL), "UTF-8");
}

Test(file, verve_config_load__refuses_too_many_profiles)
{
    struct text file = {0};
    for (int i = 0; i < 257; i++)
        text_add(&file, "[%d]\n", i);
    expect_error(load(file.chars, NULL), ":257: a file has at most 256 profiles");
}
