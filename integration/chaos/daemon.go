package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/outboxrelay/outbox-relay/integration/servers"
)

// daemon keeps a relay or a consumer running, as an orchestrator would.
type daemon struct {
	name    string
	log     *os.File
	process atomic.Pointer[servers.Process]
	// ledSince is when the running process last took the lead, or zero.
	ledSince atomic.Int64
	// failures counts the exits that no fault asked for.
	failures atomic.Int64

	cancel context.CancelFunc
	done   chan struct{}
}

func startDaemon(logs, name, program string, args, env []string) (*daemon, error) {
	file, err := os.Create(filepath.Join(logs, name+".log"))
	if err != nil {
		return nil, err
	}
	d := &daemon{name: name, log: file, done: make(chan struct{})}
	spawn := func() error {
		cmd := exec.Command(program, args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append([]string{}, env...), d, d
		process, err := servers.Spawn(cmd)
		if err == nil {
			d.process.Store(process)
		}
		return err
	}
	if err := spawn(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	d.cancel = cancel
	go d.supervise(ctx, spawn)
	return d, nil
}

func (d *daemon) supervise(ctx context.Context, spawn func() error) {
	defer close(d.done)
	for {
		process := d.process.Load()
		select {
		case <-process.Done():
		case <-ctx.Done():
			process.Signal(syscall.SIGTERM)
			defer time.AfterFunc(20*time.Second, process.Kill).Stop()
			<-process.Done()
			return
		}
		d.ledSince.Store(0)
		fmt.Fprintf(d.log, "--- exit status %d\n", process.ExitCode())
		if process.ExitCode() > 0 {
			d.failures.Add(1)
			log.Printf("%s exited by itself with status %d", d.name, process.ExitCode())
		}
		time.Sleep(300 * time.Millisecond)
		if err := spawn(); err != nil {
			d.failures.Add(1)
			log.Printf("restart %s: %v", d.name, err)
			return
		}
	}
}

// Write takes the process's output.
func (d *daemon) Write(text []byte) (int, error) {
	if bytes.Contains(text, []byte("msg=leading")) {
		d.ledSince.Store(time.Now().UnixNano())
	}
	return d.log.Write(text)
}

func (d *daemon) stop() {
	d.cancel()
	<-d.done
	d.log.Close()
}
