#include "bench/report.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/incast.h"
#include "bench/plot.h"
#include "bench/timing.h"

static json_t *parse(const char *text)
{
    json_t *json = json_loads(text, 0, NULL);

    cr_assert_not_null(json);
    return json;
}

Test(report, csv_print__quotes_what_needs_it)
{
    char text[256] = "";
    FILE *out = fmemopen(text, sizeof(text), "w");
    json_t *result = parse("{\"a\":\"x,\\\"y\",\"b\":null,\"c\":1.5,\"d\":[1,2],\"e\":true}");

    csv_print(out, result, true);
    fclose(out);
    json_decref(result);
    cr_assert_str_eq(text, "a,b,c,d,e\n\"x,\"\"y\",,1.5,\"[1,2]\",true\n");
}

Test(report, jain_fairness__runs_from_one_nth_to_one)
{
    json_t *equal = parse("[{\"gbps\":3},{\"gbps\":3}]");
    json_t *starved = parse("[{\"gbps\":8},{\"gbps\":0},{\"gbps\":0},{\"gbps\":0}]");

    cr_assert_float_eq(jain_fairness(equal), 1, 1e-9);
    cr_assert_float_eq(jain_fairness(starved), 0.25, 1e-9);
    json_decref(equal);
    json_decref(starved);
}

Test(report, plot_draw__keeps_a_device_name_as_text)
{
    static struct histogram latency;
    static char svg[1 << 16];
    char folder[] = "/tmp/verve-plot-XXXXXX";
    json_t *results = parse("[{\"endpoints\":[{\"device\":"
                            "\"a_b`touch made`'.system('touch made').'\\n!touch made <&\\\\\"}]}]");

    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    clock_init();
    histogram_add(&latency, 10000);
    cr_assert_eq(plot_draw("|touch made", MODE_LAT, results, &latency), 0);
    json_decref(results);

    FILE *file = fopen("|touch made", "r");
    cr_assert(file && fread(svg, 1, sizeof(svg) - 1, file) > 0);
    fclose(file);
    unlink("|touch made");
    cr_assert_not_null(strstr(svg, "a_b`touch made`"));
    cr_assert_not_null(strstr(svg, "?!touch made &lt;&amp;"));
    cr_assert_eq(rmdir(folder), 0, "something ran, and left a file");
}
