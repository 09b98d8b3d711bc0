package operating_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/internal/terminal"
)

// The default is enough for verify to sort on disk.
var scaleEvents = flag.Int("events", 50_000, "the number of events in TestLongWorkStaysSmall")

// fill writes events of 200 bytes, faster than enqueue would. A thousand share an xid:
// by turns as one transaction, and as scheduled events that were delivered together.
func (s *site) fill(topic string, events int) {
	s.t.Helper()
	const step = 1000
	for done := 0; done < events; done += step {
		s.Exec(`INSERT INTO outbox.events (id, xid, created_at, uuid, size, slot, topic, key, payload)
			SELECT nextval('outbox.event_id'), pg_current_xact_id(), now() - interval '1 microsecond' * n * $3::integer, gen_random_uuid(),
				200, (SELECT outbox.current_slot()), $1, convert_to((n % 1000)::text, 'UTF8'), convert_to(rpad('', 197, md5(n::text)), 'UTF8')
			FROM generate_series(0, $2::integer - 1) AS n`, topic, min(step, events-done), done/step%2)
	}
}

// measure runs a command, and logs its time and memory.
func (s *site) measure(command, want string) {
	s.t.Helper()
	start, peak := time.Now(), int64(0)
	process := rig.Start(s.t, s.env, strings.Fields(command)...)
	for ; process.Running(); time.Sleep(5 * time.Millisecond) {
		if now, err := process.Process.PeakRSS(); err == nil {
			peak = max(peak, now)
		}
	}
	s.t.Logf("%s: %s, %s", command, time.Since(start).Round(time.Millisecond), terminal.Bytes(peak))
	require.Zero(s.t, process.Wait(), process.Log())
	require.Contains(s.t, process.Log(), want)
	require.Less(s.t, peak, int64(128<<20))
}

func TestLongWorkStaysSmall(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic, events := s.kafka.Topic(3), terminal.Count(int64(*scaleEvents))+" events"
	s.fill(topic, *scaleEvents)
	s.measure("status", events)
	s.startRelay()
	for relayed := 0; relayed < *scaleEvents; relayed = s.Int("SELECT last_relayed_id FROM outbox.status") {
		s.await("progress", fmt.Sprint("last_relayed_id > ", relayed))
	}
	s.measure("verify", events)
	s.measure("replay --all", events)
	s.measure("erase --key 7 --topic "+topic, "Erased "+terminal.Count(int64(*scaleEvents/1000)))
}
