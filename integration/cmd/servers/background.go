package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// controlSocket is where the background process of `up` listens. It tells each
// caller the variables, and stops when one sends a byte.
const controlSocket = "bin/servers.sock"

// up starts the background process, unless it runs already, and prints its variables.
func up(ctx context.Context) error {
	conn, err := net.Dial("unix", controlSocket)
	if err != nil {
		if err := detach(ctx); err != nil {
			return err
		}
		if conn, err = net.Dial("unix", controlSocket); err != nil {
			return err
		}
	}
	defer conn.Close()
	exports, err := bufio.NewReader(conn).ReadString(0)
	fmt.Print(strings.TrimSuffix(exports, "\x00"))
	return err
}

// detach starts `servers serve`, and relays its messages until it is ready.
func detach(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "serve")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	messages, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	defer stop()
	_, err = io.Copy(os.Stderr, messages)
	return errors.Join(err, ctx.Err())
}

func serve(ctx context.Context) error {
	signal.Ignore(syscall.SIGPIPE) // nobody reads our messages once `up` has returned
	p, err := startPair(ctx, false)
	if err != nil {
		return err
	}
	defer p.close()
	if p.kafka.stop != nil { // the broker is ours
		if err := createFirstTopic(ctx, p.kafka.address); err != nil {
			return err
		}
	}
	if err := os.Remove(controlSocket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", controlSocket)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	os.Stderr.Close() // tells `up` that we are ready

	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		for _, variable := range p.variables() {
			name, value, _ := strings.Cut(variable, "=")
			fmt.Fprintf(conn, "export %s='%s'\n", name, strings.ReplaceAll(value, `'`, `'\''`))
		}
		fmt.Fprint(conn, "\x00")
		if n, _ := conn.Read(make([]byte, 1)); n == 1 {
			p.close()
			return conn.Close() // tells `down` that the servers are gone
		}
		conn.Close()
	}
	return nil
}

// createFirstTopic gives a newcomer somewhere to publish: the broker creates no topics by itself.
func createFirstTopic(ctx context.Context, seeds string) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(strings.Split(seeds, ",")...))
	if err != nil {
		return err
	}
	defer admin.Close()
	_, err = admin.CreateTopic(ctx, 3, -1, nil, "orders")
	return err
}

func down() error {
	conn, err := net.Dial("unix", controlSocket)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte{0}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}
