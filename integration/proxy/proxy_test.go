package proxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
)

func TestFaults(t *testing.T) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer echo.Close()
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}()
	p, err := proxy.New(echo.Addr().String())
	require.NoError(t, err)
	defer p.Close()

	dial := func() net.Conn {
		conn, err := net.Dial("tcp", p.Addr())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	receive := func(conn net.Conn, within time.Duration) error {
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(within)))
		_, err := conn.Read(make([]byte, 1))
		return err
	}
	ping := func(conn net.Conn, within time.Duration) error {
		if _, err := conn.Write([]byte{1}); err != nil {
			return err
		}
		return receive(conn, within)
	}
	conn := dial()
	require.NoError(t, ping(conn, time.Minute))

	p.Delay(50 * time.Millisecond)
	start := time.Now()
	require.NoError(t, ping(conn, time.Minute))
	require.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)

	p.BlackHole()
	require.ErrorIs(t, ping(conn, 300*time.Millisecond), os.ErrDeadlineExceeded)
	p.Heal()
	require.NoError(t, receive(conn, time.Minute), "what was held arrives late")

	require.Equal(t, 1, p.Cut())
	require.ErrorIs(t, receive(conn, time.Minute), io.EOF)
	require.NoError(t, ping(dial(), time.Minute))

	p.Refuse()
	require.ErrorIs(t, receive(dial(), time.Minute), io.EOF)
}
