package rig

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outboxrelay/outbox-relay/integration/checker"
	"github.com/outboxrelay/outbox-relay/integration/proxy"
	"github.com/outboxrelay/outbox-relay/integration/servers"
)

var sharedKafka = sync.OnceValues(func() ([]string, error) {
	if seeds := os.Getenv(servers.EnvBrokers); seeds != "" {
		return strings.Split(seeds, ","), nil
	}
	kafka, err := servers.StartKafka(context.Background(), servers.KafkaOptions{})
	if err != nil {
		return nil, err
	}
	return kafka.Seeds(), nil
})

// Kafka is one test's view of a cluster.
type Kafka struct {
	// Seeds are the brokers' addresses.
	Seeds []string
	// Admin is a client for administration.
	Admin *kadm.Client

	t    testing.TB
	opts []kgo.Opt
}

// SharedKafka connects to the shared broker.
func SharedKafka(t testing.TB) *Kafka {
	t.Helper()
	seeds, err := sharedKafka()
	require.NoError(t, err)
	return KafkaAt(t, seeds)
}

// KafkaAt connects to a cluster. Each of its clients gets the opts.
func KafkaAt(t testing.TB, seeds []string, opts ...kgo.Opt) *Kafka {
	t.Helper()
	k := &Kafka{Seeds: seeds, t: t, opts: append([]kgo.Opt{kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(50 * time.Millisecond)}, opts...)}
	k.Admin = kadm.NewClient(k.Client())
	return k
}

// Client returns a new client.
func (k *Kafka) Client(opts ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(slices.Concat(k.opts, opts)...)
	require.NoError(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

// TopicName returns the name of a topic that does not exist.
func (k *Kafka) TopicName() string { return Name("topic") }

// Topic creates a topic with a unique name. Each config is "name=value".
func (k *Kafka) Topic(partitions int, configs ...string) string {
	k.t.Helper()
	name := k.TopicName()
	k.CreateTopic(name, partitions, configs...)
	return name
}

// CreateTopic creates a topic and waits until each partition has a leader.
func (k *Kafka) CreateTopic(name string, partitions int, configs ...string) {
	k.t.Helper()
	settings := map[string]*string{}
	for _, config := range configs {
		setting, value, _ := strings.Cut(config, "=")
		settings[setting] = &value
	}
	ctx, cancel := patient(k.t)
	defer cancel()
	_, err := k.Admin.CreateTopic(ctx, int32(partitions), -1, settings, name)
	require.NoError(k.t, err)
	k.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(k.t.Context()), 2*time.Second)
		defer cancel()
		_, _ = k.Admin.DeleteTopic(ctx, name) // the test may have removed it, or its broker
	})
	Eventually(k.t, "the leaders of "+name, func() bool {
		ends, err := k.Admin.ListEndOffsets(ctx, name)
		return err == nil && ends.Error() == nil && len(ends[name]) == partitions
	})
}

// ConfigureTopic sets one setting, and waits until a broker reports it.
func (k *Kafka) ConfigureTopic(topic, name, value string) {
	k.t.Helper()
	altered, err := k.Admin.AlterTopicConfigs(k.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	require.NoError(k.t, err)
	require.NoError(k.t, altered[0].Err)
	Eventually(k.t, name+"="+value, func() bool {
		described, err := k.Admin.DescribeTopicConfigs(k.t.Context(), topic)
		return err == nil && slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == name && c.MaybeValue() == value })
	})
}

// DeleteRecords does what retention does: it removes the records of a topic's
// first partition below an offset, or all for -1.
func (k *Kafka) DeleteRecords(topic string, below int64) {
	k.t.Helper()
	deleted, err := k.Admin.DeleteRecords(k.t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: below}}})
	require.NoError(k.t, err)
	require.NoError(k.t, deleted.Error())
}

// Proxy starts a proxy for the cluster's one broker. A client that has its Addr
// as the only seed sends everything through it.
func (k *Kafka) Proxy() *proxy.Kafka {
	k.t.Helper()
	require.Len(k.t, k.Seeds, 1, "this proxy serves one broker")
	p, err := proxy.NewKafka(k.Seeds[0])
	require.NoError(k.t, err)
	k.t.Cleanup(p.Close)
	return p
}

// Collector keeps what a read_committed consumer sees, from the topics' start.
type Collector struct {
	t        testing.TB
	consumer *checker.Consumer
	records  []*kgo.Record
}

// Collect starts a Collector. The topics may be created later.
func (k *Kafka) Collect(topics ...string) *Collector {
	k.t.Helper()
	c := &Collector{t: k.t}
	var err error
	c.consumer, err = checker.Consume(topics, func(record *kgo.Record) {
		if !record.Attrs.IsControl() {
			c.records = append(c.records, record)
		}
	}, k.opts...)
	require.NoError(k.t, err)
	k.t.Cleanup(c.consumer.Close)
	return c
}

// Records returns what has arrived so far.
func (c *Collector) Records() (records []*kgo.Record) {
	c.consumer.Inspect(func() { records = slices.Clip(c.records) })
	return records
}

// Wait returns the records once there are at least n.
func (c *Collector) Wait(n int) []*kgo.Record {
	c.t.Helper()
	deadline := time.Now().Add(Patience)
	for len(c.Records()) < n && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
	}
	records := c.Records()
	require.GreaterOrEqual(c.t, len(records), n, "records after %s", Patience)
	return records
}

// Drain returns the records once it has read all that the topics hold now.
func (c *Collector) Drain() []*kgo.Record {
	c.t.Helper()
	ctx, cancel := patient(c.t)
	defer cancel()
	require.NoError(c.t, c.consumer.CatchUp(ctx))
	return c.Records()
}

// Header returns the value of a record's first header of that name, or "".
func Header(record *kgo.Record, name string) string {
	for _, header := range record.Headers {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}

// Values returns the records' values as text.
func Values(records []*kgo.Record) []string {
	values := make([]string, len(records))
	for i, record := range records {
		values[i] = string(record.Value)
	}
	return values
}
