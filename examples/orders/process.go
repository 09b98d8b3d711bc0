package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
)

// process is a child that the demo kills and starts again.
type process struct {
	name    string
	command func() *exec.Cmd
	died    func(error) // called if it ends by itself
	kill    func()      // sends SIGKILL and waits
}

func (p *process) start() error {
	cmd := p.command()
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	// The services end when this pipe closes, even if the demo is killed.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the %s process: %w", p.name, err)
	}
	wanted, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // ProcessState says the same.
		if wanted.Err() == nil {
			p.died(fmt.Errorf("the %s process ended (%v):\n%s", p.name, cmd.ProcessState, &output))
		}
	}()
	p.kill = func() {
		cancel()
		_ = cmd.Process.Kill() // Fails only if it has ended.
		<-ended
	}
	return nil
}
