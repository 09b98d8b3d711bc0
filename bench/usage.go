package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/integration/debezium"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// cpuMeter counts the CPU of a publisher and of the Postgres processes that serve it.
type cpuMeter struct {
	publisher *publisher
	own       time.Duration
	backends  map[int]time.Duration
}

type cpuUsed struct{ own, postgres time.Duration }

func (c cpuUsed) total() time.Duration { return c.own + c.postgres }

func meterCPU(ctx context.Context, p *publisher) (*cpuMeter, error) {
	own, err := processCPU(p.pid)
	if err != nil {
		return nil, err
	}
	rows, _ := p.db.lab.admin.Query(ctx, // CollectRows reports the error
		"SELECT pid FROM pg_stat_activity WHERE datname = $1 AND application_name <> $2", p.db.name, ownApplication)
	pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	m := &cpuMeter{p, own, map[int]time.Duration{}}
	for _, pid := range pids {
		if used, err := processCPU(pid); err == nil { // it may just have ended
			m.backends[pid] = used
		}
	}
	return m, err
}

// used returns the CPU spent since the meter was made.
func (m *cpuMeter) used(ctx context.Context) (cpuUsed, error) {
	now, err := meterCPU(ctx, m.publisher)
	if err != nil {
		return cpuUsed{}, err
	}
	if len(now.backends) == 0 {
		return cpuUsed{}, fmt.Errorf("no Postgres process on this machine serves %s", m.publisher.db.name)
	}
	used := cpuUsed{own: now.own - m.own}
	for pid, spent := range now.backends {
		used.postgres += spent - m.backends[pid]
	}
	return used, nil
}

// processCPU returns the user and system time of all of a process's threads.
func processCPU(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system time.Duration
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	const tick = 10 * time.Millisecond // USER_HZ
	return (user + system) * tick, err
}

// procField returns the value of a "name: value" line in a file of /proc, or "".
func procField(file, name string) string {
	text, _ := os.ReadFile(file) // the callers deal with an empty value
	if match := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*)$`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func procMegabytes(file, name string) (float64, error) {
	kilobytes, err := strconv.ParseFloat(strings.TrimSuffix(procField(file, name), " kB"), 64)
	if err != nil {
		return 0, fmt.Errorf("read %s in %s: %w", name, file, err)
	}
	return kilobytes * 1024 / 1e6, nil
}

func peakMegabytes(pid int) (float64, error) {
	return procMegabytes(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
}

func (l *lab) describeMachine(ctx context.Context) (string, error) {
	memory, err := procMegabytes("/proc/meminfo", "MemTotal")
	if err != nil {
		return "", err
	}
	var postgres string
	if err := l.admin.QueryRow(ctx, "SELECT split_part(current_setting('server_version'), ' ', 1)").Scan(&postgres); err != nil {
		return "", err
	}
	java, err := exec.CommandContext(ctx, "java", "--version").Output()
	if err != nil {
		return "", fmt.Errorf("java --version: %w", err)
	}
	return fmt.Sprintf("%d cores (%s, %s) and %.0f GB of memory, shared by the servers, the side being measured, the writers and the consumer. "+
		"Linux, Postgres %s, Kafka %s, Debezium %s, Java %s, %s.",
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), runtime.GOARCH, memory/1000,
		postgres, servers.DefaultKafka, debezium.Version, strings.Fields(string(java))[1], runtime.Version()), nil
}
