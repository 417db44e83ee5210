/*
 * Stands in for ssh, the agent and a host's programs all in one process, so that thousands of hosts
 * fit on one machine. Hosts are named nodeN, and have the devices mlx5_0 to mlx5_7.
 *
 *   FABRIC_STATE        a file that the logins share
 *   FABRIC_SLOW         "N:D" for a slow link at that host and device; "N:*" for all of the host's
 *   FABRIC_SLOW_PATH    "N M": traffic between these two hosts is slow
 *   FABRIC_UNREACHABLE  "N"
 *   FABRIC_RAILS_APART  if set, only devices with the same number reach each other
 *
 * With --logins it prints how many there were, and the most at once.
 */
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accept/agent.h"
#include "bench/fields.h"

#define DEVICES  8
#define COUNTERS 120 /* about as many as verve-info watches on mlx5 */

static struct {
    atomic_int logins, at_once, most_at_once;
    atomic_int device_at_port[UINT16_MAX + 1];
} * state;

static int host;
static json_t *waiting; /* the answers of the programs that run until a signal, by id */

static int number_after(const char *text, const char *prefix)
{
    const char *found = strstr(text, prefix);

    return found ? (int)strtol(found + strlen(prefix), NULL, 10) : -1;
}

__attribute__((format(printf, 2, 3))) static bool planted(const char *variable, const char *format,
                                                          ...)
{
    char text[64];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    const char *value = getenv(variable);
    return value && strcmp(value, text) == 0;
}

static bool is_slow(int number, int device)
{
    return planted("FABRIC_SLOW", "%d:%d", number, device) ||
           planted("FABRIC_SLOW", "%d:*", number);
}

static void print_report(FILE *out, int device)
{
    fputs("{\"ports\":[", out);
    for (int i = 0; i < DEVICES; i++)
        fprintf(out,
                "%s{\"device\":\"mlx5_%d\",\"selected\":%s,\"link_layer\":\"RoCE\",\"mtu\":4096,"
                "\"speed_gbps\":400,\"board_id\":\"MT_1\",\"firmware\":\"28.39.1002\"}",
                i ? "," : "", i, i == device ? "true" : "false");
    fprintf(out,
            "],\"selected\":{\"device\":\"mlx5_%d\",\"port\":1,\"gid_index\":3,\"tos\":106,"
            "\"gid\":\"10.%d.%d.%d\",\"gid_type\":\"RoCE v2\"}}",
            device, device + 1, host / 256, host % 256);
}

static void print_health(FILE *out)
{
    fputs("{\"ports\":[{\"faults\":{},\"drops\":{},\"counters\":{\"errors\":{", out);
    for (int i = 0; i < COUNTERS; i++)
        fprintf(out, "%s\"ethtool/counter_%d\":0", i ? "," : "", i);
    fputs("}}}]}", out);
}

/* The server's address is 10.0.X.Y. */
static int print_bandwidth(FILE *out, const char *line, int device)
{
    int server = number_after(line, " -- 10.0.") * 256 + number_after(strrchr(line, '.'), ".");
    int server_device = state->device_at_port[(uint16_t)number_after(line, " --port=")];

    if (getenv("FABRIC_RAILS_APART") && device != server_device)
        return 1;
    bool slow = is_slow(host, device) || is_slow(server, server_device) ||
                planted("FABRIC_SLOW_PATH", "%d %d", host, server) ||
                planted("FABRIC_SLOW_PATH", "%d %d", server, host);
    fprintf(out, "%d\n", (slow ? 600 : 740) + (host + server) % 20);
    return 0;
}

/* Returns the exit status, or -1 for a program that runs until a signal. */
static int play(FILE *out, const char *line)
{
    int device = number_after(line, "--ib-dev=mlx5_");
    bool client = strstr(line, " -- ");

    if (strstr(line, " ib_write_bw --ib-dev") && client)
        return print_bandwidth(out, line, device);
    if (strstr(line, " ib_write_bw --ib-dev")) {
        state->device_at_port[(uint16_t)number_after(line, " --port=")] = device;
        return -1;
    }
    if (strstr(line, " verve-bench ")) {
        fputs("{\"transport\":\"rc\",\"total_gbps\":380,\"retransmits\":0}", out);
        return client ? 0 : -1;
    }
    if (strstr(line, "--health")) {
        print_health(out);
        return -1;
    }
    if (strstr(line, "--dump-config"))
        fputs("{\"roce_mode\":\"lossless\"}", out);
    else if (strstr(line, " verve-info "))
        print_report(out, device);
    else if (strstr(line, " verve-roce "))
        fputs("{\"steps\":[{\"setting\":\"trust\",\"current\":\"dscp\",\"status\":\"ok\"},"
              "{\"setting\":\"pfc\",\"current\":\"3\",\"status\":\"ok\"}]}",
              out);
    else if (strstr(line, " sh -c "))
        fprintf(out, "\nssh 10.0.255.255 1 10.0.%d.%d 22\nmachine %d\nallowed 0-63\n", host / 256,
                host % 256, host);
    else
        return STATUS_NOT_FOUND;
    return 0;
}

static void send_message(json_t *message)
{
    char *line = json_dumps(message, JSON_COMPACT);

    puts(line);
    fflush(stdout);
    free(line);
    json_decref(message);
}

static void start(const json_t *request, const char *key)
{
    const json_t *words = json_object_get(request, "argv");
    json_t *id = json_object_get(request, "id");
    char *line, *output;
    size_t size;

    FILE *text = open_memstream(&line, &size);
    for (size_t i = 0; i < json_array_size(words); i++)
        fprintf(text, " %s", json_string_value(json_array_get(words, i)));
    fclose(text);
    text = open_memstream(&output, &size);
    int status = play(text, line);
    fclose(text);

    json_t *answer =
        json_pack("{s:O,s:i,s:s}", "id", id, "status", status < 0 ? 0 : status, "output", output);
    if (status < 0)
        json_object_set_new(waiting, key, answer);
    send_message(status < 0 ? json_pack("{s:O,s:b}", "id", id, "ready", true) : answer);
    free(line);
    free(output);
}

static void serve(void)
{
    char *line = NULL, key[32];
    size_t room = 0;

    waiting = json_object();
    send_message(json_pack("{s:i}", "agent", AGENT_VERSION));
    while (getline(&line, &room, stdin) > 0) {
        json_t *request = json_loads(line, 0, NULL);
        snprintf(key, sizeof(key), "%.0f", field_number(request, "id"));
        if (json_object_get(request, "argv")) {
            start(request, key);
        } else if (json_object_get(waiting, key)) {
            send_message(json_incref(json_object_get(waiting, key)));
            json_object_del(waiting, key);
        }
        json_decref(request);
    }
    free(line);
}

int main(int argc, char **argv)
{
    const char *path = getenv("FABRIC_STATE");
    int fd = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;

    if (argc < 2 || fd < 0 || ftruncate(fd, sizeof(*state)))
        return 2;
    state = mmap(NULL, sizeof(*state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (state == MAP_FAILED)
        return 2;
    if (strcmp(argv[1], "--logins") == 0)
        return printf("%d %d\n", state->logins, state->most_at_once) < 0;

    host = number_after(argv[argc - 2], "node");
    if (planted("FABRIC_UNREACHABLE", "%d", host)) {
        fputs("ssh: No route to host\n", stderr);
        return 255;
    }
    state->logins++;
    int now = ++state->at_once, most = state->most_at_once;
    while (now > most && !atomic_compare_exchange_weak(&state->most_at_once, &most, now))
        continue;
    serve();
    state->at_once--;
    return 0;
}
