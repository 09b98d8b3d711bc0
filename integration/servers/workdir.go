package servers

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// nobody is the user and group that run Postgres and PgBouncer, which refuse root.
const nobody = 65534

// TempDir makes a directory that goes when remove is called or this program ends.
func TempDir(name string) (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", "outbox-"+name+"-")
	if err != nil {
		return "", nil, err
	}
	// The pause lets the other guards end the processes that write here.
	dismiss, err := guard(`sleep 2; rm -rf "$1"`, dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() {
		if os.RemoveAll(dir) == nil {
			dismiss()
		}
	}, nil
}

// workdir holds one server's files and log.
type workdir struct {
	dir    string
	remove func()
}

func newWorkdir(name string) (workdir, error) {
	dir, remove, err := TempDir(name)
	return workdir{dir, remove}, err
}

// Dir returns a scratch directory that the server's user can write to.
func (w workdir) Dir() string { return w.dir }

// Log returns all that the server has logged.
func (w workdir) Log() string {
	log, _ := os.ReadFile(w.path("server.log")) // absent until the first start
	return string(log)
}

func (w workdir) path(name string) string { return filepath.Join(w.dir, name) }

func (w workdir) spawn(cmd *exec.Cmd, lastSignal string) (*Process, error) {
	log, err := os.OpenFile(w.path("server.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, log, log
	return spawn(cmd, lastSignal)
}

// explain adds the end of the server's log to a failure.
func (w workdir) explain(what string, err error) error {
	if err == nil {
		return nil
	}
	log := w.Log()
	return fmt.Errorf("%s: %w\n%s", what, err, log[max(0, len(log)-4000):])
}

func dropRoot(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(cmd.Path), err, out, &stderr)
	}
	return string(out), err
}

// assignments renders settings in the order of their names, one a line.
func assignments(format string, settings map[string]string) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, format+"\n", name, settings[name])
	}
	return text.String()
}

var reservations sync.Map

// FreeAddr reserves a loopback TCP address for the life of this program. The
// port is below the ephemeral range, so it stays free while its server is down,
// and a UDP socket of the same number keeps other callers off it.
func FreeAddr() (string, error) {
	var err error
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(15000+rand.IntN(17000))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", addr); err != nil {
			claim.Close()
			continue
		}
		reservations.Store(addr, claim)
		return addr, listener.Close()
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
