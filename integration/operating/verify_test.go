package operating_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/internal/verify"
)

// verdicts lists the ids by verdict.
func verdicts(r verify.Report) map[verify.Verdict][]int64 {
	ids := map[verify.Verdict][]int64{}
	for _, problem := range r.Examples {
		ids[problem.Verdict] = append(ids[problem.Verdict], problem.ID)
	}
	return ids
}

func TestVerifyFindsEachPlantedFault(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.startRelay()
	type outcome = map[verify.Verdict][]int64
	// Each case gets a topic with the events 1, 2 and 3 of one transaction, and then 4 of another. Ids count from its first.
	cases := []struct {
		name    string
		rewrite func(r []*kgo.Record) []*kgo.Record // what the topic holds instead
		then    func(topic string)
		want    outcome
	}{
		{name: "untouched", want: outcome{}},
		{name: "copied in order", rewrite: func(r []*kgo.Record) []*kgo.Record { return r }, want: outcome{}},
		{name: "one is missing", rewrite: func(r []*kgo.Record) []*kgo.Record { return []*kgo.Record{r[0], r[2], r[3]} }, want: outcome{verify.Lost: {2}}},
		{name: "deleted before its time", then: func(topic string) { s.kafka.DeleteRecords(topic, 1) }, want: outcome{verify.Lost: {1}}},
		{name: "the topic is gone", then: s.deleteTopic, want: outcome{verify.Lost: {1, 2, 3, 4}}},
		{name: "sent again", then: func(topic string) { s.produce(s.records(topic)[1]) }, want: outcome{verify.Repeated: {2}}},
		{name: "payload, key, header and null for empty", want: outcome{verify.Altered: {1, 2, 3, 4}}, rewrite: func(r []*kgo.Record) []*kgo.Record {
			r[0].Value, r[1].Key, r[2].Headers, r[3].Value = []byte("9"), []byte("z"), append(r[2].Headers, kgo.RecordHeader{Key: "h"}), nil
			return r
		}},
		{name: "on another partition than it asked for", want: outcome{verify.Altered: {4}}, then: func(topic string) {
			s.Exec("UPDATE outbox.events SET partition = 1 WHERE topic = $1 AND payload = ''", topic)
		}},
		{name: "swapped within a transaction", want: outcome{verify.Reordered: {2}},
			rewrite: func(r []*kgo.Record) []*kgo.Record { return []*kgo.Record{r[0], r[2], r[1], r[3]} }},
		{name: "transactions swapped", want: outcome{verify.Reordered: {1, 2, 3}},
			rewrite: func(r []*kgo.Record) []*kgo.Record { return []*kgo.Record{r[3], r[0], r[1], r[2]} }},
		{name: "a compacted key's last events are missing", want: outcome{verify.Lost: {3, 4}},
			rewrite: func(r []*kgo.Record) []*kgo.Record { return r[1:2] },
			then:    func(topic string) { s.kafka.ConfigureTopic(topic, "cleanup.policy", "compact") }},
	}
	topics, before := make([]string, len(cases)), make([]int64, len(cases))
	for i := range cases {
		topics[i], before[i] = s.kafka.Topic(1), int64(4*i)
		consumer := s.kafka.Collect(topics[i])
		s.enqueue(topics[i]+" k 1", topics[i]+" k 2", topics[i]+" k 3")
		consumer.Wait(3)
		s.enqueue(topics[i] + " k ")
	}
	s.settle()
	require.EqualValues(t, 4*len(cases), ask[verify.Report](s, 0, "verify").Events)

	for i, c := range cases {
		if c.rewrite != nil {
			records := s.records(topics[i])
			s.kafka.DeleteRecords(topics[i], -1)
			s.produce(c.rewrite(records)...)
		}
		if c.then != nil {
			c.then(topics[i])
		}
		got := verdicts(ask[verify.Report](s, min(1, len(c.want)), "verify", "--topic", topics[i]))
		for _, ids := range got {
			for j := range ids {
				ids[j] -= before[i]
			}
		}
		require.Equal(t, c.want, got, c.name)
	}
	require.Contains(t, s.run(1, "verify"), "8 lost, 1 repeated, 5 altered, 4 reordered")
}

func TestVerifysRemedyRestoresLostEventsInAtLeastOnceModeBehindPgBouncer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	bouncer, err := servers.StartPgBouncer(t.Context(), servers.PgBouncerOptions{Target: s.Addr()})
	require.NoError(t, err)
	t.Cleanup(bouncer.Close)
	s = s.with("RELAY_DATABASE_URL="+s.Via(bouncer.Addr()), "RELAY_AT_LEAST_ONCE=true")
	topic := s.kafka.Topic(1)
	s.enqueue(topic+" a 1", topic+" b 2", topic+" c 3")
	s.startRelay("RELAY_AT_LEAST_ONCE=true")
	s.settle()
	s.kafka.DeleteRecords(topic, 2)
	require.Contains(t, s.run(1, "verify"), "relay replay --from-id 1 --to-id 2")
	s.run(0, "replay", "--from-id", "1", "--to-id", "2")
	require.EqualValues(t, 2, ask[verify.Report](s, 0, "verify").Restored)
	s.examine(0).require("topics", "warning", topic)
	require.Contains(t, s.run(0, "erase", "--topic", topic, "--key", "a"), "Erased 1 event")
}

func TestVerifyAllowsForLateCommitsAndOtherProducers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := s.kafka.Topic(1)
	consumer := s.kafka.Collect(topic)
	s.startRelay()
	late := s.Begin()
	_, err := late.Exec(t.Context(), "SELECT outbox.enqueue($1, 'k', 'late'::text, idempotency_key => 'pay-1')", topic)
	require.NoError(t, err)
	s.enqueue(topic + " k early")
	consumer.Wait(1)
	require.NoError(t, late.Commit(t.Context()))
	s.settle()

	// Another database may use the same idempotency key.
	foreign := *consumer.Wait(2)[1]
	foreign.Headers = []kgo.RecordHeader{foreign.Headers[0], foreign.Headers[1], {Key: "outbox-source", Value: []byte("another")}}
	s.produce(&foreign, &kgo.Record{Topic: topic})
	id := rig.Name("producer")
	producer := s.openTransaction(id, topic)
	require.Contains(t, s.run(1, "verify", "--wait", "200ms"), "an open Kafka transaction hides topic "+topic)
	s.examine(1, "--wait", "3s").require("open-transactions", "fault", topic+"/0 stand at offset 6, behind a transaction of "+id)

	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	report := ask[verify.Report](s, 0, "verify")
	require.Equal(t, []int64{2, 1, 2}, []int64{report.Events, report.Overlapping, report.OtherRecords})
}

func TestVerifyAndDoctorRunBesideTraffic(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	w := rig.NewWorkload(t, s.Database, s.kafka.Topic(3), s.kafka.Topic(1))
	relay := s.startRelay("RELAY_RETENTION=1s")
	stopWriters := w.Start(8)
	lease := rig.Value[string](s.Database, "SELECT lease::text FROM outbox.state")
	var compared int64
	rig.Eventually(t, "rounds before and after a truncation", func() bool {
		truncated := s.Int("SELECT oldest_counter FROM outbox.state") > 0
		compared += ask[verify.Report](s, 0, "verify").Events
		s.examine(0).require("open-transactions", "ok", "")
		return truncated && compared > 1000
	})
	stopWriters()
	w.Verify(s.kafka)
	require.Equal(t, lease, rig.Value[string](s.Database, "SELECT lease::text FROM outbox.state"), relay.Log())
}
