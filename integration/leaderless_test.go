package integration

import (
	"context"
	"encoding/binary"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/rig"
	"github.com/outboxrelay/outbox-relay/integration/servers"
	"github.com/outboxrelay/outbox-relay/relay"
)

// From 4.3 on, Kafka leaves out the marker of a partition that has no leader. The
// committed records then share the fate of the next transaction that writes there.
func TestAnOutageAbortsNothingWhereAMarkerIsMissing(t *testing.T) {
	t.Parallel()
	cluster := rig.StartKafka(t, servers.KafkaOptions{Brokers: 3, Properties: map[string]string{
		"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500",
	}})
	k := rig.KafkaAt(t, cluster.Seeds())
	unmarked, offline := unreplicatedTopic(t, k, 1), unreplicatedTopic(t, k, 2)
	w := rig.NewWorkload(t, rig.NewOutbox(t), unmarked, offline)
	records := func() (end, stable int64) {
		ends, _ := k.Admin.ListEndOffsets(t.Context(), unmarked)
		stables, _ := k.Admin.ListCommittedOffsets(t.Context(), unmarked)
		return ends[unmarked][0].Offset, stables[unmarked][0].Offset
	}

	var armed atomic.Bool
	embedded, stop := embed(t, w.DB, k, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return beforeEndTxn{conn, func() {
			if armed.Swap(false) {
				cluster.Brokers[1].Kill()
			}
		}}, err
	}))
	defer stop()
	w.Commit("key", 2, unmarked, offline) // the session has seen both with a leader
	w.Verify(k)
	armed.Store(true)
	w.Commit("key", 5, unmarked)
	w.DB.AwaitMirror()
	id := rig.Value[string](w.DB, "SELECT concat_ws('.', 'outbox-relay', name, identity) FROM outbox.state")
	rig.Eventually(t, "the coordinator to be done", func() bool {
		described, _ := k.Admin.DescribeTransactions(t.Context(), id)
		return strings.HasPrefix(described[id].State, "Complete")
	})

	require.NoError(t, cluster.Brokers[1].Start(t.Context()))
	awaitReplicas(t, k)
	end, stable := records()
	require.EqualValues(t, 5, end-stable, "the marker is missing")
	require.Contains(t, rig.Run(t, rig.Env(w.DB.URL, k.Seeds), "doctor", "--wait=1s").Stdout, "It may have committed")

	cluster.Brokers[2].Stop()
	w.DB.Exec("SELECT outbox.enqueue(topic, 'other', '') FROM unnest(ARRAY[$1, 'missing']) AS topic", offline)
	w.DB.Await("parking, which needs no leader", "EXISTS (SELECT FROM outbox.parked_events)")
	pauseWithBacklog(t, embedded, w, unmarked)
	w.Commit("key", 2, unmarked, offline)
	w.DB.Exec("SELECT outbox.configure(paused => false)")
	rig.Eventually(t, "the relay to meet the outage", func() bool { return strings.Contains(embedded.Stats().Fault, "has no leader") })
	require.Zero(t, embedded.Stats().Aborts)

	require.NoError(t, cluster.Brokers[2].Start(t.Context()))
	require.Equal(t, 1009, w.Verify(k).Events)
}

func TestARestartForALargerEventAbortsNothing(t *testing.T) {
	t.Parallel()
	k := rig.SharedKafka(t)
	topic := k.Topic(1, "max.message.bytes=3000000")
	w := rig.NewWorkload(t, rig.NewOutbox(t), topic)
	s := &scene{w, t, k}
	embedded, stop := embed(t, w.DB, k)
	defer stop()
	pauseWithBacklog(t, embedded, w, topic)
	w.DB.Exec("SELECT outbox.configure(max_event_bytes => 2000000)")
	w.DB.Exec("SELECT outbox.enqueue($1, 'large', repeat('x', 1500000))", topic)
	before := s.lease()
	w.DB.Exec("SELECT outbox.configure(paused => false)")

	w.DB.AwaitMirror()
	require.Len(t, k.Collect(topic).Drain(), 1001)
	require.NotEqual(t, before, s.lease(), "the relay has restarted")
	require.Zero(t, embedded.Stats().Aborts)
}

func TestSilenceAboutTheMarkersEndsTheSession(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.NewOutbox(t), rig.SharedKafka(t))
	daemon, p := s.proxiedRelay()
	daemon.WaitLog(leading)
	caught, release := trap(t, p, kmsg.DescribeTransactions, proxy.Pass)
	s.Commit("key", 3)
	caught()
	daemon.WaitLog(cannotPublish)
	release()
	s.verifyFlowing()
}

// pauseWithBacklog leaves more than one read takes, so that a Kafka transaction is open when the relay meets what follows.
func pauseWithBacklog(t *testing.T, embedded *relay.Relay, w *rig.Workload, topic string) {
	w.DB.Exec("SELECT outbox.configure(paused => true)")
	rig.Eventually(t, "the pause", func() bool { return embedded.Stats().Activity == "paused" })
	for range 100 {
		w.Commit("key", 10, topic)
	}
}

// unreplicatedTopic has one partition, on one broker.
func unreplicatedTopic(t *testing.T, k *rig.Kafka, broker int32) string {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: k.TopicName(), NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{broker}}},
		Configs:           []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("1")}},
	}}
	response, err := request.RequestWith(t.Context(), k.Client())
	require.NoError(t, err)
	require.Zero(t, response.Topics[0].ErrorCode)
	return request.Topics[0].Topic
}

func awaitReplicas(t *testing.T, k *rig.Kafka) {
	client := k.Client()
	rig.Eventually(t, "all replicas to be in sync", func() bool {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
		if err != nil {
			return false
		}
		for _, topic := range metadata.Topics {
			for _, partition := range topic.Partitions {
				if partition.Leader < 0 || len(partition.ISR) < len(partition.Replicas) {
					return false
				}
			}
		}
		return true
	})
}

// beforeEndTxn is a connection to a broker that calls a function before it sends that request.
type beforeEndTxn struct {
	net.Conn
	call func()
}

func (c beforeEndTxn) Write(frame []byte) (int, error) {
	if kmsg.Key(binary.BigEndian.Uint16(frame[4:])) == kmsg.EndTxn {
		c.call()
	}
	return c.Conn.Write(frame)
}
