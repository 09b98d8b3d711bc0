package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Process is a child process that cannot outlive this program.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Spawn starts cmd, out of reach of the terminal's Ctrl-C, and kills it when
// this program ends.
func Spawn(cmd *exec.Cmd) (*Process, error) { return spawn(cmd, "KILL") }

func spawn(cmd *exec.Cmd, lastSignal string) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := guard(`kill -CONT $(pgrep -P "$1") "$1"; kill -"$2" "$1"`, strconv.Itoa(cmd.Process.Pid), lastSignal)
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ExitCode reports the outcome
		dismiss()
		close(p.done)
	}()
	return p, nil
}

// guard runs a shell script when this program ends, unless dismissed first. The
// shell waits on a pipe, which the kernel closes even after kill -9.
func guard(script string, args ...string) (dismiss func(), err error) {
	cmd := exec.Command("sh", append([]string{"-c", `trap "" HUP INT TERM; read _ && exit; ` + script, "guard"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// The waiting goroutine also keeps the pipe from the garbage collector.
	go func() { _ = cmd.Wait() }()
	return func() { _, _ = pipe.Write([]byte("\n")) }, nil
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to end. A nil Process never ran.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// ExitCode waits for the end and returns the exit status, or -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// PeakRSS returns the most memory that the running process has held, in bytes.
// It needs Linux.
func (p *Process) PeakRSS() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	if err != nil {
		return 0, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kilobytes int64
	_, err = fmt.Sscan(peak, &kilobytes)
	return kilobytes << 10, err
}

// Signal sends sig to the process, if it is running.
func (p *Process) Signal(sig syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(sig)
	}
}

// Freeze suspends the process and its children.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	p.signalChildren(syscall.SIGSTOP)
}

// Thaw undoes Freeze.
func (p *Process) Thaw() {
	p.signalChildren(syscall.SIGCONT)
	p.Signal(syscall.SIGCONT)
}

// Kill ends the process and its children with SIGKILL, and waits.
func (p *Process) Kill() {
	if !p.Running() {
		return
	}
	p.Signal(syscall.SIGSTOP) // so that it starts no more children
	p.signalChildren(syscall.SIGKILL)
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// stop asks the process to end with sig, and kills it if that takes a minute.
func (p *Process) stop(sig syscall.Signal) {
	if !p.Running() {
		return
	}
	p.Thaw()
	p.Signal(sig)
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		p.Kill()
	}
}

// signalChildren goes by parent, as each Postgres backend leaves its process group.
func (p *Process) signalChildren(sig syscall.Signal) {
	if !p.Running() {
		return
	}
	out, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.Pid())).Output() // fails when there are none
	for _, field := range strings.Fields(string(out)) {
		if pid, err := strconv.Atoi(field); err == nil {
			_ = syscall.Kill(pid, sig)
		}
	}
}

// await repeats probe until it succeeds, the process ends or three minutes pass.
func (p *Process) await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, 10*time.Second)
		err := probe(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return fmt.Errorf("exited with status %d", p.ExitCode())
		case <-ctx.Done():
			return fmt.Errorf("%w; last attempt: %w", ctx.Err(), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
